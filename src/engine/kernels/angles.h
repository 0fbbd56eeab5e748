// invariants[j, l] = Σ_k P_l(cos θ_jk) · fade_k · channels_k over one node's edges. By the addition
// theorem that is a sum of harmonics over k and a contraction with j's, which is linear in the
// edges.
#pragma once
#include "geometry.h"

namespace eform::TARGET {

template <int DEGREE = 1, class Work>
INLINE void each_degree(int highest, Work work) {
    work(std::integral_constant<int, DEGREE>());
    if constexpr (DEGREE < MAX_DEGREE)
        if (DEGREE < highest) each_degree<DEGREE + 1>(highest, work);
}

// One degree's harmonics on one node's edges.
template <int DEGREE, class Array>
struct NodeHarmonics {
    static constexpr int FIRST = DEGREE * DEGREE - 1, ORDERS = 2 * DEGREE + 1;
    using Number = NumberOf<Array, ChannelLanes>;
    using Moments = std::array<Number, ORDERS>;
    const Array harmonics;
    const int begin, end;

    template <class Value>
    INLINE Moments sum(Value value) const {
        Moments moments;
        UNROLLED_FOR (int m = 0; m < ORDERS; m++) moments[m] = Number{};
        for (int edge = begin; edge < end; edge++) {
            const Number x = value(edge);
            UNROLLED_FOR (int m = 0; m < ORDERS; m++)
                moments[m] += harmonics.at(edge, FIRST + m) * x;
        }
        return moments;
    }

    INLINE Number contract(int edge, const Moments& moments) const {
        Number sum = harmonics.at(edge, FIRST) * moments[0];
        UNROLLED_FOR (int m = 1; m < ORDERS; m++) sum += harmonics.at(edge, FIRST + m) * moments[m];
        return sum;
    }
};

template <class Array>
void sum_angles(const Shape shape, const Tile& tile, const Tape<Array>& tape, const Array channels,
                const Array invariants) {
    const Array harmonics = tape.harmonics.from(tile.first), fade = tape.fade.from(tile.first);
    for (int node = 0; node < tile.nodes; node++)
        for (int c = 0; c < shape.channels; c += CHANNEL_LANES)
            each_degree(shape.degree, [&](auto degree) {
                const NodeHarmonics<degree, Array> own{harmonics, tile.start(node),
                                                       tile.start(node + 1)};
                const auto moments = own.sum([&](int edge) {
                    return fade.at(edge) * channels.template get<ChannelLanes>(edge, c);
                });
                for (int edge = own.begin; edge < own.end; edge++)
                    invariants.set(edge, (degree - 1) * shape.channels + c,
                                   own.contract(edge, moments));
            });
}

// Turns `scratch.by_invariants` into `scratch.by_channels`. With FORCES, it adds to `derivatives`
// too.
template <bool FORCES, class Array>
void sum_angles_back(const Shape shape, const Tile& tile, const Tape<Array>& tape,
                     const Array channels, const Scratch<Array>& scratch,
                     const Derivatives& derivatives) {
    using Number = NumberOf<Array, ChannelLanes>;
    const Array harmonics = tape.harmonics.from(tile.first), fade = tape.fade.from(tile.first);
    const Array by_invariants = scratch.by_invariants, by_channels = scratch.by_channels;
    const Rows turning = derivatives.harmonics.from(tile.first),
               by_vector = scratch.by_vector_lanes;
    auto get = [](const Array& array, int edge, int column) {
        return array.template get<ChannelLanes>(edge, column);
    };
    for (int c = 0; c < shape.channels; c += CHANNEL_LANES) {
        for (int edge = 0; edge < tile.rows; edge++) by_channels.set(edge, c, Number{});
        if (FORCES) std::fill_n(by_vector.data, tile.rows * by_vector.stride, 0.f);
        auto faded = [&](int edge) { return fade.at(edge) * get(channels, edge, c); };
        for (int node = 0; node < tile.nodes; node++)
            each_degree(shape.degree, [&](auto degree) {
                using Own = NodeHarmonics<degree, Array>;
                const Own own{harmonics, tile.start(node), tile.start(node + 1)};
                const int column = (degree - 1) * shape.channels + c;
                const auto by_moments =
                    own.sum([&](int edge) { return get(by_invariants, edge, column); });
                for (int edge = own.begin; edge < own.end; edge++)
                    by_channels.set(edge, c,
                                    get(by_channels, edge, c) + own.contract(edge, by_moments));
                if constexpr (FORCES) {
                    const auto moments = own.sum(faded);
                    for (int edge = own.begin; edge < own.end; edge++) {
                        const Number by_invariant = get(by_invariants, edge, column),
                                     value = faded(edge);
                        Number sums[3];
                        UNROLLED_FOR (int axis = 0; axis < 3; axis++)
                            sums[axis] = get(by_vector, edge, axis * CHANNEL_LANES);
                        UNROLLED_FOR (int m = 0; m < Own::ORDERS; m++) {
                            const Number by_harmonic =
                                by_invariant * moments[m] + value * by_moments[m];
                            UNROLLED_FOR (int axis = 0; axis < 3; axis++)
                                sums[axis] +=
                                    turning.at(edge, axis * shape.harmonics() + Own::FIRST + m) *
                                    by_harmonic;
                        }
                        UNROLLED_FOR (int axis = 0; axis < 3; axis++)
                            by_vector.set(edge, axis * CHANNEL_LANES, sums[axis]);
                    }
                }
            });
        for (int edge = 0; edge < tile.rows; edge++) {
            const Number by_faded = get(by_channels, edge, c);
            by_channels.set(edge, c, fade.at(edge) * by_faded);
            if constexpr (FORCES) {
                *derivatives.by_fade[tile.first + edge] +=
                    sum_lanes(by_faded * get(channels, edge, c));
                UNROLLED_FOR (int axis = 0; axis < 3; axis++)
                    derivatives.by_vector[tile.first + edge][axis] +=
                        sum_lanes(get(by_vector, edge, axis * CHANNEL_LANES));
            }
        }
    }
}

}  // namespace eform::TARGET
