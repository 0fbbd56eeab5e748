// Two-dimensional arrays of plain or dual numbers, and the memory that they live in.
#pragma once
#ifdef __linux__
#include <sys/mman.h>
#endif

#include <algorithm>
#include <memory>
#include <new>
#include <vector>

#include "dual.h"

namespace eform::TARGET {

constexpr int whole(int count, int step) { return (count + step - 1) / step * step; }

// It owns nothing. With no data, it stands for an array that is not kept.
struct Rows {
    float* data = nullptr;
    int64_t stride = 0;

    INLINE float* operator[](int64_t row) const { return data + row * stride; }
    explicit operator bool() const { return data; }
    Rows from(int64_t row, int column = 0) const {
        return {data ? (*this)[row] + column : nullptr, stride};
    }
    static Rows constant(Rows rows) { return rows; }

    template <class Vector = Lanes>
    INLINE Vector get(int64_t row, int column) const {
        return load<Vector>((*this)[row] + column);
    }
    INLINE float at(int64_t row, int column = 0) const { return (*this)[row][column]; }
    template <class Vector>
    INLINE void set(int64_t row, int column, Vector x) const {
        store((*this)[row] + column, x);
    }
    INLINE void prefetch(int64_t row, int column) const {
        __builtin_prefetch((const void*)((uintptr_t)data + 4 * (row * stride + column)), 0, 2);
    }
};

// With VALUES_KNOWN, an earlier pass has left the values, and only tangents are written.
template <bool VALUES_KNOWN>
struct TwoPlanes {
    Rows value, tangent;

    explicit operator bool() const { return bool(value); }
    TwoPlanes from(int64_t row) const { return {value.from(row), tangent.from(row)}; }
    static TwoPlanes constant(Rows rows) { return {rows, {}}; }

    template <class Vector = Lanes>
    INLINE Dual<Vector> get(int64_t row, int column) const {
        return {value.get<Vector>(row, column), tangent.get<Vector>(row, column)};
    }
    INLINE Dual<float> at(int64_t row, int column = 0) const {
        return {value.at(row, column), tangent.at(row, column)};
    }
    template <class Vector>
    INLINE void set(int64_t row, int column, Dual<Vector> x) const {
        if constexpr (!VALUES_KNOWN) value.set(row, column, x.value);
        tangent.set(row, column, x.tangent);
    }
    INLINE void prefetch(int64_t row, int column) const {
        value.prefetch(row, column), tangent.prefetch(row, column);
    }
};
using DualRows = TwoPlanes<false>;
using TangentRows = TwoPlanes<true>;

template <class Array, class Vector = Lanes>
using NumberOf = decltype(Array().template get<Vector>(0, 0));

template <class Work>
INLINE void each_vector(int rows, int columns, Work work) {
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < columns; column += LANES) work(row, column);
}

// The nth request after a reset gets the nth buffer again: fresh pages cost as much as the network.
class Arena {
    static constexpr size_t HUGE_PAGE = 2 << 20, PAGE = 4096, LINE = 64;
    struct Buffer {
        std::unique_ptr<char[]> memory;
        char* start = nullptr;
        size_t bytes = 0;
    };
    std::vector<Buffer> buffers;
    size_t used = 0;

    static Buffer allocate(size_t bytes) {
        const size_t alignment = bytes > HUGE_PAGE ? HUGE_PAGE : LINE;
        std::unique_ptr<char[]> memory(new char[bytes + alignment]);
        char* start = memory.get() + -uintptr_t(memory.get()) % alignment;
#ifdef MADV_HUGEPAGE
        if (bytes > HUGE_PAGE) madvise(start, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
        return {std::move(memory), start, bytes};
    }

public:
    void reset() { used = 0; }

    Rows rows(int64_t count, int stride) {
        // Arrays that are read side by side must not start in the same cache set.
        const size_t stagger = used * 5 * LINE % PAGE;
        const size_t bytes = stagger + std::max<size_t>(count * stride * sizeof(float), LINE);
        if (used == buffers.size()) buffers.emplace_back();
        Buffer& buffer = buffers[used++];
        if (buffer.bytes < bytes || buffer.bytes > 4 * bytes + HUGE_PAGE) {
            const bool regrown = buffer.bytes;
            buffer = {};
            buffer = allocate(regrown ? bytes + bytes / 8 : bytes);
        }
        return {(float*)(buffer.start + stagger), stride};
    }

    template <class Array>
    Array array(int64_t count, int stride) {
        if constexpr (std::is_same_v<Array, Rows>)
            return rows(count, stride);
        else
            return {rows(count, stride), rows(count, stride)};
    }
};

}  // namespace eform::TARGET
