#include "team.h"

#include <chrono>
#include <system_error>
#include <utility>

#include "engine.h"

namespace eform {

// A small cell's stages are shorter than a sleep and a waking, so a thread stays awake this long.
constexpr std::chrono::microseconds AWAKE{100};

template <class Ready>
void Team::wait_until(Ready ready) {
    const auto bedtime = std::chrono::steady_clock::now() + AWAKE;
    for (; std::chrono::steady_clock::now() < bedtime; std::this_thread::yield())
        if (ready()) return;
    std::unique_lock lock(mutex);
    changed.wait(lock, ready);
}

void Team::wake() {
    const std::lock_guard guard(mutex);
    changed.notify_all();
}

void Team::check_stop() const {
    if (stop && __atomic_load_n(stop, __ATOMIC_RELAXED)) throw Stopped();
}

void Team::take_tasks(int member) {
    for (int left = unclaimed; left; left = unclaimed) {
        if (!unclaimed.compare_exchange_weak(left, left - 1)) continue;
        try {
            check_stop();
            (*task)(count - left, member);
        } catch (...) {
            const std::lock_guard guard(mutex);
            failure = std::current_exception();
        }
        if (!--unfinished) wake();
    }
}

Team::Team(int size, const int32_t* stop) : stop(stop) {
    helpers.reserve(size - 1);
    try {
        for (int member = 1; member < size; member++)
            helpers.emplace_back([this, member] {
                const FlushDenormals flush;
                while (!dismissed) {
                    take_tasks(member);
                    wait_until([this] { return unclaimed || dismissed; });
                }
            });
    } catch (const std::system_error&) {  // fewer threads give the same results
    }
}

Team::~Team() {
    dismissed = true;
    wake();
    for (std::thread& helper : helpers) helper.join();
}

void Team::run(int tasks, const Task& work) {
    if (helpers.empty() || tasks <= 1) {
        for (int index = 0; index < tasks; index++) check_stop(), work(index, 0);
        return;
    }
    task = &work, count = tasks, unfinished = tasks, unclaimed = tasks;
    wake();
    take_tasks(0);
    wait_until([this] { return !unfinished; });
    if (failure) std::rethrow_exception(std::exchange(failure, nullptr));
}

void Team::in_chunks(int rows, int most, const std::function<void(int, int, int)>& work) {
    const int chunks = (rows + most * size() - 1) / (most * size()) * size();
    run(chunks, [&](int index, int member) {
        const int first = int64_t(rows) * index / chunks;
        const int end = int64_t(rows) * (index + 1) / chunks;
        if (first < end) work(first, end - first, member);
    });
}

}  // namespace eform
