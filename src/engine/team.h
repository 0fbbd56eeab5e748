// Threads that live for one call, so that a fork of the process finds none, and no OpenMP is
// needed.
#pragma once
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace eform {

// Denormal numbers are slow on x86. The caller's setting comes back at the end of the scope.
struct FlushDenormals {
#ifdef __SSE__
    const unsigned before = __builtin_ia32_stmxcsr();
    FlushDenormals() { __builtin_ia32_ldmxcsr(before | 0x8040); }
    ~FlushDenormals() { __builtin_ia32_ldmxcsr(before); }
#else
    FlushDenormals() {}
#endif
};

class Team {
    using Task = std::function<void(int index, int member)>;
    const int32_t* const stop;
    std::vector<std::thread> helpers;
    std::mutex mutex;
    std::condition_variable changed;
    const Task* task = nullptr;
    int count = 0;
    std::atomic<int> unclaimed{0}, unfinished{0};
    std::atomic<bool> dismissed{false};
    std::exception_ptr failure;

    template <class Ready>
    void wait_until(Ready ready);
    void wake();
    void check_stop() const;
    void take_tasks(int member);

public:
    // Once `stop` is non-zero, `run` begins no further task, and throws `Stopped`.
    explicit Team(int size = 1, const int32_t* stop = nullptr);
    ~Team();

    int size() const { return helpers.size() + 1; }

    // Calls work(index, member) for each index below `tasks`, and waits for them all.
    void run(int tasks, const Task& work);

    // Calls work(first, rows, member) for runs of at most `most` rows, alike for all members.
    void in_chunks(int rows, int most, const std::function<void(int, int, int)>& work);
};

}  // namespace eform
