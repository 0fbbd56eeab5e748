// Products in bf16. Two numbers share a float's 32 bits, and one instruction multiplies and adds
// both, so a product of such pairs is an ordinary one of half the depth. Sums stay in fp32.
#pragma once
#ifdef __AVX512BF16__
#include <immintrin.h>
#endif

#include "rows.h"

namespace eform::TARGET {

using HalfBits = uint16_t __attribute__((vector_size(2 * LANES)));

#if defined(__AVX512BF16__) && LANES == 16
INLINE Lanes add_pair_products(Lanes sums, LaneBits a, LaneBits b) {
    return (Lanes)_mm512_dpbf16_ps((__m512)sums, (__m512bh)a, (__m512bh)b);
}
INLINE HalfBits rounded(Lanes x) { return (HalfBits)_mm512_cvtneps_pbh((__m512)x); }
#else
INLINE Lanes add_pair_products(Lanes sums, LaneBits a, LaneBits b) {
    return sums + (Lanes)(a << 16) * (Lanes)(b << 16) +
           (Lanes)(a & 0xffff0000) * (Lanes)(b & 0xffff0000);
}
INLINE HalfBits rounded(Lanes x) {
    return __builtin_convertvector(((LaneBits)x + 0x8000) >> 16, HalfBits);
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

// Each even column with the next: [rows, columns / 2].
inline Rows pair_columns(float* room, const Rows from, int rows, int columns) {
    const Rows pairs{room, columns / 2};
    each_vector(rows, columns,
                [&](int row, int n) { pairs.set(row, n / 2, rounded(from.get(row, n))); });
    return pairs;
}

// Each even row with the next, or with zeros: [rows / 2 rounded up, columns].
inline Rows pair_rows(float* room, const Rows from, int rows, int columns) {
    const Rows pairs{room, columns};
    each_vector(rows / 2, columns, [&](int row, int n) {
        pairs.set(row, n, paired(from.get(2 * row, n), from.get(2 * row + 1, n)));
    });
    each_vector(rows % 2, columns, [&](int, int n) {
        pairs.set(rows / 2, n, paired(from.get(rows - 1, n), Lanes{}));
    });
    return pairs;
}

// Room on the stack for a product's operands. Their rows go through it in runs.
struct alignas(64) PairRoom {
    static constexpr int SIZE = 12288, WIDEST = 1024;
    float pairs[SIZE];

    static int rows_at_once(int columns) { return SIZE / columns / 6 * 12; }
};

}  // namespace eform::TARGET
