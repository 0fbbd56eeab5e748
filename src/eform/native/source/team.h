// Threads that live for one call, so that a fork of the process finds none, and no OpenMP is
// needed.
#pragma once
#include <atomic>
#include <exception>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "lanes.h"

class Team {
    using Task = std::function<void(int index, int member)>;
    std::vector<std::thread> helpers;
    std::mutex mutex;
    const Task* task = nullptr;
    int count = 0;
    std::atomic<int> unclaimed{0}, unfinished{0};
    std::atomic<bool> dismissed{false};
    std::exception_ptr failure;

    void work_or_yield(int member) {
        std::unique_lock lock(mutex, std::defer_lock);
        if (!unclaimed || !lock.try_lock() || !unclaimed) return std::this_thread::yield();
        const int index = count - unclaimed--;
        lock.unlock();
        try {
            (*task)(index, member);
        } catch (...) {
            const std::lock_guard guard(mutex);
            failure = std::current_exception();
        }
        unfinished--;
    }

public:
    explicit Team(int size = 1) {
        helpers.reserve(size - 1);
        try {
            for (int member = 1; member < size; member++)
                helpers.emplace_back([this, member] {
                    const FlushDenormals flush;
                    while (!dismissed) work_or_yield(member);
                });
        } catch (const std::system_error&) {  // fewer threads give the same results
        }
    }

    ~Team() {
        dismissed = true;
        for (std::thread& helper : helpers) helper.join();
    }

    int size() const { return helpers.size() + 1; }

    // Calls work(index, member) for each index below `tasks`, and waits for them all.
    void run(int tasks, const Task& work) {
        if (helpers.empty() || tasks == 1) {
            for (int index = 0; index < tasks; index++) work(index, 0);
            return;
        }
        {
            const std::lock_guard guard(mutex);
            task = &work, count = tasks, unfinished = tasks, unclaimed = tasks;
        }
        while (unfinished) work_or_yield(0);
        if (failure) std::rethrow_exception(std::exchange(failure, nullptr));
    }

    // Calls work(first, rows, member) for runs of at most `most` rows, alike for all members.
    template <class Work>
    void in_chunks(int rows, int most, Work work) {
        const int chunks = (rows + most * size() - 1) / (most * size()) * size();
        run(chunks, [&](int index, int member) {
            const int first = int64_t(rows) * index / chunks;
            const int end = int64_t(rows) * (index + 1) / chunks;
            if (first < end) work(first, end - first, member);
        });
    }
};
