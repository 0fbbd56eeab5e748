// The product with `bases.angle_kernel`, whose Legendre polynomials are never stored.
#pragma once
#include <algorithm>

#include "lanes.h"

using Channels = float __attribute__((vector_size(4 * CHANNELS), aligned(4)));

// For one node's edges j: finish(j, sums), with sums[l] = Σ_k P_(l+1)(cos θ_jk) · value(k, l).
template <class Value, class Finish>
INLINE void sum_over_angles(const float (*direction)[3], int count, Value value, Finish finish) {
    constexpr int SLOTS = whole_lanes(MAX_EDGES);
    alignas(64) float axes[3][SLOTS] = {}, legendre[MAX_EDGES][DEGREE][SLOTS];
    for (int k = 0; k < count; k++)
        UNROLL for (int axis = 0; axis < 3; axis++) axes[axis][k] = direction[k][axis];
    for (int k = 0; k < count; k += LANES) {
        const Lanes x = load(axes[0] + k), y = load(axes[1] + k), z = load(axes[2] + k);
        for (int j = 0; j < count; j++) {
            const Lanes cosine = x * direction[j][0] + y * direction[j][1] + z * direction[j][2];
            Lanes below = _mm512_set1_ps(1), term = cosine;
            UNROLL for (int l = 1; l <= DEGREE; l++) {
                store(legendre[j][l - 1] + k, term);
                const Lanes above = (2 * l + 1.f) / (l + 1) * cosine * term - l / (l + 1.f) * below;
                below = term, term = above;
            }
        }
    }
    for (int j = 0; j < count; j += 2) {  // two at once, to hide the latency
        const int next = std::min(j + 1, count - 1);
        Channels sums[DEGREE] = {}, next_sums[DEGREE] = {};
        for (int k = 0; k < count; k++)
            UNROLL for (int l = 0; l < DEGREE; l++) {
                sums[l] += legendre[j][l][k] * value(k, l);
                next_sums[l] += legendre[next][l][k] * value(k, l);
            }
        finish(j, sums);
        finish(next, next_sums);
    }
}
