// Products in bf16 on Intel's AMX, whose registers are tiles of 16 rows of 16 pairs or sums.
#pragma once
#include <initializer_list>
#include <utility>

#include "lookahead.h"
#include "pairs.h"

#if defined(__AMX_BF16__) && defined(__linux__) && LANES == 16
#define HAS_TILES 1
#include <sys/syscall.h>
#include <unistd.h>
#else
#define HAS_TILES 0
#endif

namespace eform::TARGET::tiles {

// A block is two tiles by two, and one instruction goes 32 numbers deep.
constexpr int SIDE = 16, BLOCK = 32;
using Terms = std::initializer_list<std::pair<Rows, Rows>>;

#if HAS_TILES
inline bool usable() {
    constexpr int REQUEST_PERMISSION = 0x1023, TILE_DATA = 18;
    static const bool granted = __builtin_cpu_supports("amx-bf16") &&
                                !syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA);
    return granted;
}

// g++'s intrinsics do not tell the optimiser which memory they touch.
INLINE void settle_memory() { asm volatile("" ::: "memory"); }

// A thread holds one while it multiplies. PyTorch gives the same registers other shapes.
struct Registers {
    const bool used;

    explicit Registers(bool bf16) : used(bf16 && usable()) {
        static constexpr struct alignas(64) {
            uint8_t palette[16] = {1};
            uint16_t bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
            uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
        } SHAPES;
        if (used) _tile_loadconfig(&SHAPES);
    }
    ~Registers() {
        if (used) _tile_release();
    }
};

// Tiles 0 to 3 hold a block of sums, 4 and 5 the left side, 6 and 7 the right.
// g++ 11's macros cast their arguments without brackets of their own.
#define EACH_SUM(ACTION)                    \
    ACTION(0, 0, 0);                        \
    if constexpr (WIDE) ACTION(1, 0, SIDE); \
    if constexpr (TALL) ACTION(2, SIDE, 0); \
    if constexpr (TALL && WIDE) ACTION(3, SIDE, SIDE)
#define START_SUM(tile, row, column) _tile_loadd(tile, (start[row] + column), (4 * start.stride))
#define CLEAR_SUM(tile, row, column) _tile_zero(tile)
#define STORE_SUM(tile, row, column) _tile_stored(tile, (out[row] + column), (4 * out.stride))

template <bool TALL, bool WIDE>
INLINE void multiply_block(Rows left, Rows right, int pairs, Rows start, Rows out) {
    settle_memory();
    if (start) {
        EACH_SUM(START_SUM);
    } else {
        EACH_SUM(CLEAR_SUM);
    }
    for (int k = 0; k < pairs; k += SIDE) {
        _tile_loadd(4, (left[0] + k), (4 * left.stride));
        _tile_loadd(6, (right[k]), (4 * right.stride));
        _tile_dpbf16ps(0, 4, 6);
        if constexpr (WIDE) {
            _tile_loadd(7, (right[k] + SIDE), (4 * right.stride));
            _tile_dpbf16ps(1, 4, 7);
        }
        if constexpr (TALL) {
            _tile_loadd(5, (left[SIDE] + k), (4 * left.stride));
            _tile_dpbf16ps(2, 5, 6);
            if constexpr (WIDE) _tile_dpbf16ps(3, 5, 7);
        }
    }
    EACH_SUM(STORE_SUM);
    settle_memory();
}

INLINE void multiply_block(Rows left, Rows right, int pairs, Rows start, Rows out, bool tall,
                           bool wide) {
    if (tall && wide) return multiply_block<true, true>(left, right, pairs, start, out);
    if (tall) return multiply_block<true, false>(left, right, pairs, start, out);
    if (wide) return multiply_block<false, true>(left, right, pairs, start, out);
    multiply_block<false, false>(left, right, pairs, start, out);
}

// out = start + left · right. `panels` holds the right side, a block's width at a time.
inline void multiply_pairs(Rows left, const float* panels, int rows, int pairs, int columns,
                           Rows start, Rows out, Lookahead* ahead) {
    for (int row = 0; row < rows; row += BLOCK)
        for (int column = 0; column < columns; column += BLOCK) {
            const int height = std::min(BLOCK, rows - row),
                      width = std::min(BLOCK, columns - column);
            const Rows right{const_cast<float*>(panels) + int64_t(column) * pairs, width};
            const Rows from = start.from(row, column), to = out.from(row, column);
            if (ahead) ahead->step(), ahead->step();
            if (height % SIDE == 0) {
                multiply_block(left.from(row), right, pairs, from, to, height > SIDE, width > SIDE);
                continue;
            }
            alignas(64) float room[BLOCK * BLOCK];  // a tile would write past the last row
            const Rows sums{room, BLOCK};
            multiply_block(left.from(row), right, pairs, {}, sums, height > SIDE, width > SIDE);
            each_vector(height, width, [&](int i, int n) {
                to.set(i, n, from ? sums.get(i, n) + from.get(i, n) : sums.get(i, n));
            });
        }
}

inline Arena& room() {
    static thread_local Arena arena;
    return arena.reset(), arena;
}

inline void multiply(Rows in, const float* panels, int rows, int depth, int columns, Rows start,
                     Rows out, Lookahead* ahead) {
    const Rows left = room().rows(whole(rows, SIDE), depth / 2);
    for (int row = 0; row < rows; row++)
        for (int n = 0; n < depth; n += BLOCK) {
            const Lanes low = in.get(row, n), high = in.get(row, n + SIDE);
            left.set(row, n / 2, (Lanes)_mm512_cvtne2ps_pbh((__m512)high, (__m512)low));
        }
    multiply_pairs(left, panels, rows, depth / 2, columns, start, out, ahead);
}

// Sixteen columns of a row and the next, or zeros past the end, as pairs.
INLINE Lanes pairs_at(Rows from, int rows, int row, int column) {
    using Words = uint16_t __attribute__((vector_size(64)));
    constexpr Words ORDER{0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                          8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    const Lanes low = row < rows ? from.get(row, column) : Lanes{};
    const Lanes high = row + 1 < rows ? from.get(row + 1, column) : Lanes{};
    const __m512i both = (__m512i)_mm512_cvtne2ps_pbh((__m512)high, (__m512)low);
    return (Lanes)_mm512_permutexvar_epi16((__m512i)ORDER, both);
}

INLINE void transpose(Lanes (&square)[SIDE]) {
    constexpr LaneBits LOW{0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    UNROLLED_FOR (int round = 0; round < 4; round++) {
        Lanes next[SIDE];
        UNROLLED_FOR (int i = 0; i < SIDE; i++)
            next[i] = (Lanes)_mm512_permutex2var_ps(
                (__m512)square[i / 2], (__m512i)(LOW + i % 2 * 8), (__m512)square[i / 2 + 8]);
        UNROLLED_FOR (int i = 0; i < SIDE; i++) square[i] = next[i];
    }
}

// sum += Σ leftᵀ · right, over the terms. They go as one product, which reads the sum once.
inline void add_transposed(Terms terms, int rows, int outputs, int inputs, Rows sum) {
    const int share = whole(rows, BLOCK) / 2, pairs = share * terms.size();
    Arena& arena = room();
    const Rows left = arena.rows(outputs, pairs);
    float* const panels = arena.rows(pairs, inputs).data;
    int first = 0;
    for (const auto& [by_output, input] : terms) {
        for (int k = 0; k < share; k += SIDE)
            for (int n = 0; n < outputs; n += SIDE) {
                Lanes square[SIDE];
                UNROLLED_FOR (int i = 0; i < SIDE; i++)
                    square[i] = pairs_at(by_output, rows, 2 * (k + i), n);
                transpose(square);
                UNROLLED_FOR (int i = 0; i < SIDE; i++) left.set(n + i, first + k, square[i]);
            }
        each_vector(share, inputs, [&](int k, int n) {
            const int column = n / BLOCK * BLOCK;
            const Rows panel{panels + int64_t(column) * pairs, std::min(BLOCK, inputs - column)};
            panel.set(first + k, n - column, pairs_at(input, rows, 2 * k, n));
        });
        first += share;
    }
    multiply_pairs(left, panels, outputs, pairs, inputs, sum, sum, nullptr);
}
#else
inline bool usable() { return false; }
struct Registers {
    explicit Registers(bool) {}
};
#endif

}  // namespace eform::TARGET::tiles
