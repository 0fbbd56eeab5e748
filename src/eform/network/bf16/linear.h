// bf16 matrix products that end in any function of their sums, while those are still in registers.
#pragma once
#include <memory>

#include "lanes.h"

using Pair = uint32_t;  // two bf16 that follow each other along a product's inner dimension

// Calls finish(row, column, sums) for left · right, where `rows` is a multiple of 8.
template <int COLUMNS, int PAIR_STRIDE, int FIRST = 0, class Finish>
INLINE void multiply_pairs(const Pair* left, int row_stride, int rows, const Pair* right, int pairs,
                           Finish finish) {
    constexpr int REMAINING = (COLUMNS - FIRST) / LANES;
    constexpr int WIDE = REMAINING == 5 || REMAINING == 6 ? 3 : REMAINING < 4 ? REMAINING : 4;
    constexpr int HIGH = WIDE <= 3 ? 8 : 4;  // enough sums in flight to hide the latency
    for (int row = 0; row < rows; row += HIGH) {
        Lanes sums[HIGH][WIDE] = {};
        for (int pair = 0; pair < pairs; pair++)
            UNROLL for (int i = 0; i < HIGH; i++) {
                auto x = _mm512_set1_epi32(left[(row + i) * row_stride + pair * PAIR_STRIDE]);
                UNROLL for (int j = 0; j < WIDE; j++) {
                    auto y = _mm512_loadu_si512(right + pair * COLUMNS + FIRST + j * LANES);
                    sums[i][j] = _mm512_dpbf16_ps(sums[i][j], (__m512bh)x, (__m512bh)y);
                }
            }
        UNROLL for (int i = 0; i < HIGH; i++)
            UNROLL for (int j = 0; j < WIDE; j++) finish(row + i, FIRST + j * LANES, sums[i][j]);
    }
    if constexpr (WIDE < REMAINING)
        multiply_pairs<COLUMNS, PAIR_STRIDE, FIRST + WIDE * LANES>(left, row_stride, rows, right,
                                                                   pairs, finish);
}

// Rows of some array, each `stride` numbers after the last.
template <class Number>
struct Rows {
    const Number* first;
    int stride;
};
template <class Number>
Rows(const Number*, int) -> Rows<Number>;

// Pairs each even row with the next, for a product that sums over rows.
template <int COLUMNS, class Number>
INLINE void pair_rows(Rows<Number> from, int rows, Pair* to) {
    const __m512i i = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    const __m512i alternate = i | _mm512_slli_epi32(i | _mm512_set1_epi32(32), 16);
    auto half = [](const Number* lanes) {
        if constexpr (sizeof(Number) == sizeof(bf16))
            return _mm512_castsi256_si512(_mm256_loadu_si256((const __m256i*)lanes));
        else
            return _mm512_castsi256_si512((__m256i)_mm512_cvtneps_pbh(load(lanes)));
    };
    for (const Number* even = from.first; rows > 0; rows -= 2, even += 2 * from.stride)
        UNROLL for (int n = 0; n < COLUMNS; n += LANES, to += LANES)
            _mm512_storeu_si512(to, _mm512_permutex2var_epi16(half(even + n), alternate,
                                                              half(even + from.stride + n)));
}

// The right-hand side of a product, [DEPTH, COLUMNS].
template <int DEPTH, int COLUMNS>
struct Factor {
    struct alignas(64) Packed {
        Pair pairs[DEPTH / 2][COLUMNS];
    };
    std::unique_ptr<Packed> packed{new Packed};

    void set(Rows<float> from, int first = 0, int rows = DEPTH) {
        pair_rows<COLUMNS>(from, rows, packed->pairs[first / 2]);
    }

    Factor(Rows<float> from, int rows = DEPTH) { set(from, 0, rows); }

    // The transpose of a layer's weight, as the forward pass needs it.
    Factor(const float (&weight)[COLUMNS][DEPTH]) {
        for (int first = 0; first < COLUMNS; first += LANES) {
            alignas(64) Pair rounded[LANES][DEPTH / 2];
            for (int n = 0; n < LANES * DEPTH; n += LANES)
                store((bf16*)rounded + n, load(weight[first] + n));
            for (int k = 0; k < DEPTH / 2; k++)
                UNROLL for (int n = 0; n < LANES; n++) packed->pairs[k][first + n] = rounded[n][k];
        }
    }

    template <class Finish>
    INLINE void apply(Rows<bf16> left, int rows, Finish finish) const {
        multiply_pairs<COLUMNS, 1>((const Pair*)left.first, left.stride / 2, rows, *packed->pairs,
                                   DEPTH / 2, finish);
    }
};

// A layer's weight gradient: sum += by_outputᵀ · input.
template <int MAX_ROWS, int OUT, int IN>
void add_gradient(float (&sum)[OUT][IN], Rows<bf16> by_output, Rows<bf16> input, int rows,
                  int outputs = OUT) {
    alignas(64) Pair left[MAX_ROWS / 2 * OUT], right[MAX_ROWS / 2 * IN];
    pair_rows<OUT>(by_output, rows, left);
    pair_rows<IN>(input, rows, right);
    multiply_pairs<IN, OUT>(left, 1, outputs, right, rows / 2,
                            [&](int row, int n, Lanes x) { add(sum[row] + n, x); });
}
