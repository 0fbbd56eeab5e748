// The edge layers of `Block`, and their gradient. A tile of nodes goes through them all in cache.
// "by_x" is the loss's derivative by x.
#pragma once
#include <omp.h>

#include <cstring>

#include "angles.h"
#include "linear.h"

constexpr int INVARIANTS = whole_lanes(CHANNELS * DEGREE);
constexpr int JOINED = EDGE + INVARIANTS;  // the hidden layer's input: first, then invariants
constexpr int BY_JOINED = EDGE + LANES;    // what flows back into first: from hidden, from angles

// The first fields of `Topology` in `topology.py`.
struct Edges {
    const int32_t *start, *receiver, *sender;
    const float (*direction)[3], *fade;
};

struct EdgeWeights {
    float first[EDGE][EDGE], angle[LANES][EDGE], hidden[EDGE][JOINED], out[EDGE][EDGE];
};

// What the backward pass needs of one edge: the inputs of the three SiLUs, and the invariants.
struct SavedEdge {
    bf16 first[EDGE], hidden[EDGE], message[EDGE], invariants[INVARIANTS];
};
struct Projection {
    bf16 received[EDGE], sent[EDGE];
};
using EdgeRow = bf16[EDGE];
using EdgeSum = float[EDGE];

// The edges of nodes `node` to `node + TILE_NODES`, counted from the tile's first.
struct Tile : Edges {
    int64_t base;
    int rows;

    Tile(const Edges& all, int node) : base(all.start[node]) {
        start = all.start + node, rows = start[TILE_NODES] - base;
        receiver = all.receiver + base, sender = all.sender + base;
        direction = all.direction + base, fade = all.fade + base;
    }

    template <class Value, class Finish>
    INLINE void sum_angles(Value value, Finish finish) const {
        for (int node = 0; node < TILE_NODES; node++) {
            const int first = start[node] - base;
            sum_over_angles(
                direction + first, start[node + 1] - start[node],
                [&](int k, int l) { return value(first + k, l); },
                [&](int j, Channels* sums) { finish(first + j, sums); });
        }
    }
};

// Spread over a tile's work, this has the next tile's rows in cache when their turn comes.
INLINE void fetch(const bf16* lanes) { __builtin_prefetch(lanes, 0, 2); }

// `total` starts at zero.
void pass_messages(int nodes, const Edges& edges, const EdgeWeights& weights,
                   const EdgeRow* features, const Projection* atoms, SavedEdge* all_saved,
                   EdgeSum* total, EdgeRow* updated) {
    const Factor<EDGE, EDGE> w_first(weights.first), w_out(weights.out);
    const Factor<EDGE, LANES> w_angle(weights.angle);
    const Factor<JOINED, EDGE> w_hidden(weights.hidden);

#pragma omp parallel for schedule(static)
    for (int node = 0; node < nodes; node += TILE_NODES) {
        const Tile tile(edges, node);
        const int rows = tile.rows;
        const EdgeRow* input = features + tile.base;
        SavedEdge* saved = all_saved + tile.base;
        alignas(64) bf16 joined[TILE_EDGES][JOINED], hidden[TILE_EDGES][EDGE];
        alignas(64) float channels[TILE_EDGES][LANES];

        w_first.apply({*input, EDGE}, rows, [&](int row, int n, Lanes x) {
            x += load(atoms[tile.receiver[row]].received + n);
            x += load(atoms[tile.sender[row]].sent + n);
            store(saved[row].first + n, x);
            fetch(saved[rows + row].first + n), fetch(input[rows + row] + n);
            store(joined[row] + n, silu(x).value);
        });
        w_angle.apply({*joined, JOINED}, rows,
                      [&](int row, int, Lanes x) { store(channels[row], x * tile.fade[row]); });
        alignas(64) Channels invariants[TILE_EDGES][INVARIANTS / CHANNELS];
        tile.sum_angles([&](int row, int) { return *(Channels*)channels[row]; },
                        [&](int row, Channels* sums) {
                            UNROLL for (int l = 0; l < INVARIANTS / CHANNELS; l++)
                                invariants[row][l] = l < DEGREE ? sums[l] : Channels{};
                        });
        for (int row = 0; row < rows; row++)
            UNROLL for (int n = 0; n < INVARIANTS; n += LANES) {
                const Lanes x = load((float*)invariants[row] + n);
                store(joined[row] + EDGE + n, x);
                store(saved[row].invariants + n, x);
            }
        w_hidden.apply({*joined, JOINED}, rows, [&](int row, int n, Lanes x) {
            store(saved[row].hidden + n, x);
            fetch(saved[rows + row].hidden + n), fetch(updated[tile.base + row] + n);
            if (n < INVARIANTS) fetch(saved[rows + row].invariants + n);
            store(hidden[row] + n, silu(x).value);
        });
        w_out.apply({*hidden, EDGE}, rows, [&](int row, int n, Lanes x) {
            store(saved[row].message + n, x);
            fetch(saved[rows + row].message + n);
            store(updated[tile.base + row] + n, load(input[row] + n) + 0.5f * x);
            add(total[tile.receiver[row]] + n, silu(x).value * tile.fade[row]);
        });
    }
}

// `by_sent` has `nodes` rows for each thread, and `own_sum()` is the calling thread's gradient.
// They and `by_received` start at zero. `by_updated` is null where nothing reads the new edges.
template <class OwnSum>
void pass_messages_back(int nodes, const Edges& edges, const EdgeWeights& weights,
                        const EdgeRow* features, const SavedEdge* all_saved,
                        const EdgeSum* by_total, const EdgeRow* by_updated, OwnSum own_sum,
                        EdgeRow* by_features, EdgeSum* by_received, EdgeSum* by_sent) {
    const Factor<EDGE, EDGE> w_out({*weights.out, EDGE}), w_first({*weights.first, EDGE});
    const Factor<EDGE, INVARIANTS> w_invariants({*weights.hidden + EDGE, JOINED});
    Factor<BY_JOINED, EDGE> w_joined({*weights.hidden, JOINED}, EDGE);
    w_joined.set({*weights.angle, EDGE}, EDGE, LANES);

#pragma omp parallel for schedule(static)
    for (int node = 0; node < nodes; node += TILE_NODES) {
        const Tile tile(edges, node);
        const int rows = tile.rows;
        const SavedEdge* saved = all_saved + tile.base;
        EdgeWeights& sum = own_sum();
        EdgeSum* own_by_sent = by_sent + int64_t(omp_get_thread_num()) * nodes;
        alignas(64) bf16 by_layer[TILE_EDGES][EDGE], by_joined[TILE_EDGES][BY_JOINED];
        alignas(64) bf16 joined[TILE_EDGES][JOINED];
        alignas(64) float by_invariants[TILE_EDGES][INVARIANTS], by_channels[TILE_EDGES][LANES];
        const Rows by_layers{*by_layer, EDGE}, by_both{*by_joined, BY_JOINED};
        const Rows inputs{*joined, JOINED};
        auto by_output = [&](int row, int n) {
            return by_updated ? load(by_updated[tile.base + row] + n) : Lanes{};
        };

        for (int row = 0; row < rows; row++)
            UNROLL for (int n = 0; n < EDGE; n += LANES) {
                const Lanes by_silu = load(by_total[tile.receiver[row]] + n) * tile.fade[row];
                const Lanes slope = silu(load(saved[row].message + n)).slope;
                store(by_layer[row] + n, by_silu * slope + 0.5f * by_output(row, n));
            }
        w_out.apply(by_layers, rows, [&](int row, int n, Lanes x) {
            const Silu hidden = silu(load(saved[row].hidden + n));
            store(joined[row] + n, hidden.value);
            fetch(saved[rows + row].hidden + n), fetch(features[tile.base + row] + n);
            if (n < INVARIANTS) fetch(saved[rows + row].invariants + n);
            store(by_joined[row] + n, x * hidden.slope);
        });
        add_gradient<TILE_EDGES>(sum.out, by_layers, inputs, rows);

        w_invariants.apply(by_both, rows,
                           [&](int row, int n, Lanes x) { store(by_invariants[row] + n, x); });
        tile.sum_angles([&](int row, int l) { return ((Channels*)by_invariants[row])[l]; },
                        [&](int row, Channels* sums) {
                            UNROLL for (int l = 1; l < DEGREE; l++) sums[0] += sums[l];
                            *(Channels*)by_channels[row] = sums[0] * tile.fade[row];
                        });
        for (int row = 0; row < rows; row++) {
            const Lanes x = _mm512_maskz_loadu_ps((1 << CHANNELS) - 1, by_channels[row]);
            store(by_joined[row] + EDGE, x);
            std::memcpy(joined[row] + EDGE, saved[row].invariants, sizeof saved->invariants);
        }

        w_joined.apply(by_both, rows, [&](int row, int n, Lanes x) {
            const Silu first = silu(load(saved[row].first + n));
            x *= first.slope;
            store(joined[row] + n, first.value);
            fetch(saved[rows + row].first + n), fetch(by_features[tile.base + row] + n);
            store(by_layer[row] + n, x);
            add(by_received[tile.receiver[row]] + n, x);
            add(own_by_sent[tile.sender[row]] + n, x);
        });
        add_gradient<TILE_EDGES>(sum.hidden, by_both, inputs, rows);
        add_gradient<TILE_EDGES>(sum.angle, {*by_joined + EDGE, BY_JOINED}, inputs, rows, CHANNELS);
        add_gradient<TILE_EDGES>(sum.first, by_layers, {features[tile.base], EDGE}, rows);
        w_first.apply(by_layers, rows, [&](int row, int n, Lanes x) {
            store(by_features[tile.base + row] + n, x + by_output(row, n));
            fetch(saved[rows + row].message + n);
            if (by_updated) fetch(by_updated[tile.base + rows + row] + n);
        });
    }
}
