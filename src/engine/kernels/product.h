// Matrix products, and a linear layer's three uses of them. Column counts are multiples of 8.
#pragma once
#include <algorithm>

#include "tiles.h"

namespace eform::TARGET {

// A tile of sums fills the registers: 16 of them with AVX2 or SSE, 32 with AVX-512 or NEON.
constexpr int TILE_ROWS = 6;
#if LANES == 16 || defined(__aarch64__)
constexpr int TILE_VECTORS = 4;
#else
constexpr int TILE_VECTORS = 2;
#endif

// out = start + left · right. No `start` means zero.
struct Product {
    Rows left, right, start, out;
    int depth;
    Lookahead* ahead = nullptr;
};

template <bool LEFT_TRANSPOSED, bool PAIRS, class Vector, int VECTORS, int HEIGHT>
INLINE void multiply_tile(const Product& product, int row) {
    constexpr int STEP = lanes_of<Vector>;
    const Rows out = product.out.from(row), start = product.start.from(row);
    UNROLLED_FOR (int i = 0; i < HEIGHT; i++)
        UNROLLED_FOR (int n = 0; n < VECTORS * STEP; n += 16) __builtin_prefetch(out[i] + n, 1);
    if (product.ahead) product.ahead->step();

    const int64_t stride = product.left.stride, right_stride = product.right.stride;
    const float* left = LEFT_TRANSPOSED ? product.left.data + row : product.left[row];
    const float* right = product.right.data;
    Vector sums[HEIGHT][VECTORS];
    UNROLLED_FOR (int i = 0; i < HEIGHT; i++)
        UNROLLED_FOR (int j = 0; j < VECTORS; j++) sums[i][j] = Vector{};
    PAIRED_FOR (int64_t k = 0; k < product.depth; k++) {
        Vector factors[VECTORS];
        UNROLLED_FOR (int j = 0; j < VECTORS; j++)
            factors[j] = load<Vector>(right + k * right_stride + j * STEP);
        UNROLLED_FOR (int i = 0; i < HEIGHT; i++) {
            const float* x = left + (LEFT_TRANSPOSED ? k * stride + i : i * stride + k);
            UNROLLED_FOR (int j = 0; j < VECTORS; j++)
                if constexpr (PAIRS)
                    sums[i][j] =
                        add_pair_products(sums[i][j], broadcast_pair(x), (LaneBits)factors[j]);
                else
                    sums[i][j] += *x * factors[j];
        }
    }
    if (start)
        UNROLLED_FOR (int i = 0; i < HEIGHT; i++)
            UNROLLED_FOR (int j = 0; j < VECTORS; j++) sums[i][j] += start.get<Vector>(i, j * STEP);
    UNROLLED_FOR (int i = 0; i < HEIGHT; i++)
        UNROLLED_FOR (int j = 0; j < VECTORS; j++) out.set(i, j * STEP, sums[i][j]);
}

// One panel of columns stays in the first cache while all rows pass.
template <bool LEFT_TRANSPOSED, bool PAIRS, class Vector, int VECTORS>
__attribute__((noinline)) void multiply_panel(const Product product, int rows) {
    int row = 0;
    // A tile of under four rows waits on its own sums, so eight rows go as two fours.
    for (; rows - row >= TILE_ROWS && rows - row != 8; row += TILE_ROWS)
        multiply_tile<LEFT_TRANSPOSED, PAIRS, Vector, VECTORS, TILE_ROWS>(product, row);
    for (; rows - row >= 4; row += 4)
        multiply_tile<LEFT_TRANSPOSED, PAIRS, Vector, VECTORS, 4>(product, row);
    if (rows - row == 3) multiply_tile<LEFT_TRANSPOSED, PAIRS, Vector, VECTORS, 3>(product, row);
    if (rows - row == 2) multiply_tile<LEFT_TRANSPOSED, PAIRS, Vector, VECTORS, 2>(product, row);
    if (rows - row == 1) multiply_tile<LEFT_TRANSPOSED, PAIRS, Vector, VECTORS, 1>(product, row);
}

constexpr int panel_width(int columns_left) {
    const int vectors = columns_left / LANES;
    if (!vectors) return columns_left;
    // Narrow panels wait on their own sums, so five or six vectors go as three and the rest.
    return LANES * std::min(vectors == 5 || vectors == 6 ? 3 : vectors, TILE_VECTORS);
}

// A weight gradient has its left side transposed. Any other product has its right side in panels.
// With PAIRS, both sides are pairs of bf16, and the columns are whole vectors.
template <bool GRADIENT, bool PAIRS = false>
__attribute__((noinline)) void multiply(const Product& whole, int rows, int columns) {
    for (int column = 0, width; column < columns; column += width) {
        width = panel_width(columns - column);
        Product panel = whole;
        panel.right.data += GRADIENT ? column : int64_t(column) * whole.depth;
        if (!GRADIENT) panel.right.stride = width;
        if (panel.start) panel.start.data += column;
        panel.out.data += column;
        if (width == TILE_VECTORS * LANES)
            multiply_panel<GRADIENT, PAIRS, Lanes, TILE_VECTORS>(panel, rows);
        else if (TILE_VECTORS > 3 && width == 3 * LANES)
            multiply_panel<GRADIENT, PAIRS, Lanes, std::min(3, TILE_VECTORS)>(panel, rows);
        else if (width == 2 * LANES)
            multiply_panel<GRADIENT, PAIRS, Lanes, 2>(panel, rows);
        else if constexpr (PAIRS)
            multiply_panel<GRADIENT, PAIRS, Lanes, 1>(panel, rows);
        else
            for (int n = 0; n < width; n += CHANNEL_LANES) {
                multiply_panel<GRADIENT, PAIRS, ChannelLanes, 1>(panel, rows);
                panel.right.data += CHANNEL_LANES, panel.out.data += CHANNEL_LANES;
                if (panel.start) panel.start.data += CHANNEL_LANES;
            }
    }
}

// The right side of a product, [depth, columns], stored panel by panel.
struct Factor {
    Rows panels;
    int depth = 0, columns = 0;
    bool bf16 = false, tiled = false;

    Factor() = default;
    // Sides that are not whole vectors, or that are too long for `PairRoom`, stay in fp32.
    Factor(Arena& arena, Rows from, int depth, int columns, bool transposed, bool in_bf16 = false)
        : depth(depth),
          columns(columns),
          bf16(in_bf16 && depth % 16 == 0 && columns % 16 == 0 &&
               std::max(depth, columns) <= PairRoom::WIDEST),
          tiled(bf16 && depth % tiles::BLOCK == 0 && tiles::usable()) {
        if (bf16) {
            float* room = arena.rows(depth / 2, columns).data;
            from = transposed ? pair_columns(room, from, columns, depth)
                              : pair_rows(room, from, depth, columns);
            depth /= 2;
        }
        panels = arena.rows(depth, columns);
        float* to = panels.data;
        for (int column = 0, width; column < columns; column += width) {
            width =
                tiled ? std::min(tiles::BLOCK, columns - column) : panel_width(columns - column);
            for (int k = 0; k < depth; k++)
                for (int n = column; n < column + width; n += CHANNEL_LANES, to += CHANNEL_LANES)
                    if (transposed)
                        UNROLLED_FOR (int i = 0; i < CHANNEL_LANES; i++) to[i] = from.at(n + i, k);
                    else
                        store(to, from.get<ChannelLanes>(k, n));
        }
    }

    void apply(Rows in, int rows, Rows out, Rows start = {}, Lookahead* ahead = nullptr) const {
#if HAS_TILES
        if (tiled) return tiles::multiply(in, panels.data, rows, depth, columns, start, out, ahead);
#endif
        if (!bf16) return multiply<false>({in, panels, start, out, depth, ahead}, rows, columns);
        PairRoom room;
        for (int first = 0, most = room.rows_at_once(depth); first < rows; first += most) {
            const int run = std::min(most, rows - first);
            const Rows pairs = pair_columns(room.pairs, in.from(first), run, depth);
            multiply<false, true>(
                {pairs, panels, start.from(first), out.from(first), depth / 2, ahead}, run,
                columns);
        }
    }
    template <bool VALUES_KNOWN>
    void apply(TwoPlanes<VALUES_KNOWN> in, int rows, TwoPlanes<VALUES_KNOWN> out,
               TwoPlanes<VALUES_KNOWN> start = {}, Lookahead* = nullptr) const {
        if (!VALUES_KNOWN) apply(in.value, rows, out.value, start.value);
        apply(in.tangent, rows, out.tangent, start.tangent);
    }
};

// A weight [outputs, inputs], which lies at `offset` among all weights and among their gradients.
struct Layer {
    Factor forward, backward;
    int64_t offset = 0;

    void add_gradient(float* gradients, Rows by_output, Rows input, int rows) const {
        add_products(gradients, {{by_output, input}}, rows);
    }
    void add_gradient(float* gradients, DualRows by_output, DualRows input, int rows) const {
        add_products(gradients,
                     {{by_output.tangent, input.value}, {by_output.value, input.tangent}}, rows);
    }

    void add_products(float* gradients, tiles::Terms terms, int rows) const {
        const Rows sum{gradients + offset, forward.depth};
        const int outputs = forward.columns, inputs = forward.depth;
#if HAS_TILES
        if (forward.tiled) return tiles::add_transposed(terms, rows, outputs, inputs, sum);
#endif
        if (!forward.bf16) {
            for (const auto& [by_output, input] : terms)
                multiply<true>({by_output, input, sum, sum, rows}, outputs, inputs);
            return;
        }
        PairRoom left_room, right_room;
        const int most = PairRoom::rows_at_once(std::max(outputs, inputs));
        for (const auto& [by_output, input] : terms) {
            for (int first = 0; first < rows; first += most) {
                const int run = std::min(most, rows - first);
                const Rows left = pair_rows(left_room.pairs, by_output.from(first), run, outputs);
                const Rows right = pair_rows(right_room.pairs, input.from(first), run, inputs);
                multiply<true, true>({left, right, sum, sum, (run + 1) / 2}, outputs, inputs);
            }
        }
    }
};

}  // namespace eform::TARGET
