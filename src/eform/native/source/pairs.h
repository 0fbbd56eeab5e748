// Products in bf16. Two numbers share a float's 32 bits, and one instruction multiplies and adds
// both, so a product of such pairs is an ordinary one of half the depth. Sums stay in fp32.
#pragma once
#include "rows.h"

#if defined(__AVX512BF16__) && LANES == 16
#include <immintrin.h>
INLINE Lanes add_pair_products(Lanes sums, LaneBits a, LaneBits b) {
    return (Lanes)_mm512_dpbf16_ps((__m512)sums, (__m512bh)a, (__m512bh)b);
}
#else
INLINE Lanes add_pair_products(Lanes sums, LaneBits a, LaneBits b) {
    return sums + (Lanes)(a << 16) * (Lanes)(b << 16) +
           (Lanes)(a & 0xffff0000) * (Lanes)(b & 0xffff0000);
}
#endif

INLINE LaneBits broadcast_pair(const float* pair) {
    uint32_t bits;
    std::memcpy(&bits, pair, sizeof bits);
    return LaneBits{} + bits;
}

// Each is rounded to the nearest bf16.
INLINE Lanes paired(Lanes low, Lanes high) {
    return (Lanes)((((LaneBits)low + 0x8000) >> 16) | (((LaneBits)high + 0x8000) & 0xffff0000));
}

// Column n with column n + columns / 2: [rows, columns / 2].
inline Rows pair_columns(Arena& arena, Rows from, int rows, int columns) {
    const int half = columns / 2;
    const Rows pairs = arena.rows(rows, half);
    each_vector(rows, half, [&](int row, int n) {
        pairs.set(row, n, paired(from.get(row, n), from.get(row, half + n)));
    });
    return pairs;
}

// Row i with row i + half, or with zeros: [half, columns], where half is rows / 2 rounded up.
inline Rows pair_rows(Arena& arena, Rows from, int rows, int columns) {
    const int half = (rows + 1) / 2;
    const Rows pairs = arena.rows(half, columns);
    each_vector(half, columns, [&](int row, int n) {
        const Lanes high = half + row < rows ? from.get(half + row, n) : Lanes{};
        pairs.set(row, n, paired(from.get(row, n), high));
    });
    return pairs;
}

// Room for one product's operands.
inline Arena& pairs_arena() {
    thread_local Arena arena;
    return arena.reset(), arena;
}
