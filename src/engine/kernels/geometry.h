// Fixed functions of the geometry, as in `network/bases.py` and `Network._core`.
#pragma once
#include <utility>

#include "tape.h"

namespace eform::TARGET {

constexpr float FADE = 0.25f, CORE_STRENGTH = 100.f;

// A function of an edge's length and its receiver's radius.
struct Radial {
    float value, by_length, by_radius;
};

inline Radial envelope(float length, float radius) {
    const float depth = std::clamp(4 * (radius - length) / radius, 0.f, 1.f);
    const float slope = 120 * depth * depth * (1 - depth) * (1 - depth) / radius;
    return {depth * depth * depth * (10 + depth * (6 * depth - 15)), -slope,
            slope * length / radius};
}

inline float core_reach(const Weights& weights, const Graph& graph, int edge) {
    const Rows radii = weights.core_radii.rows;
    return radii.at(0, graph.numbers[graph.receiver[edge]]) +
           radii.at(0, graph.numbers[graph.sender[edge]]);
}

inline Radial core_repulsion(float length, float radius, float reach) {
    if (length >= reach) return {};
    const Radial fade = envelope(length, radius);
    const float closeness = length / reach, depth = 1 - closeness;
    const float energy = CORE_STRENGTH * depth * depth * depth / closeness;
    const float slope = -CORE_STRENGTH * depth * depth * (3 + depth / closeness) / length;
    return {energy * fade.value, slope * fade.value + energy * fade.by_length,
            energy * fade.by_radius};
}

// Gaussians in the logarithm of a length, from 0.7 to 8 Å.
struct Gaussians {
    float width, height;

    template <class Finish>
    INLINE void evaluate(float length, Finish finish) const {
        constexpr float SPACING = 2.43611648562f / (RADIAL_SIZE - 1);  // log(8 / 0.7)
        const float position = std::log(length / 0.7f) / width;
        UNROLLED_FOR (int column = 0; column < RADIAL_SIZE; column += LANES) {
            Lanes centres;
            UNROLLED_FOR (int lane = 0; lane < LANES; lane++)
                centres[lane] = (column + lane) * SPACING;
            const Lanes offset = position - centres * (1 / width);
            const Lanes value = height * power_of_two(-0.5f * LOG2_E * offset * offset);
            finish(column, Dual{value, value * offset * (-1 / (width * length))});
        }
    }

    void fill(Rows lengths, int rows, Rows basis) const {
        for (int row = 0; row < rows; row++)
            evaluate(lengths.at(row), [&](int n, Dual<Lanes> x) { basis.set(row, n, x.value); });
    }
    template <bool VALUES_KNOWN>
    void fill(TwoPlanes<VALUES_KNOWN> lengths, int rows, TwoPlanes<VALUES_KNOWN> basis) const {
        for (int row = 0; row < rows; row++)
            evaluate(lengths.value.at(row), [&](int n, Dual<Lanes> x) {
                basis.set(row, n, Dual{x.value, x.tangent * lengths.tangent.at(row)});
            });
    }

    float by_length(float length, const float* by_basis) const {
        Lanes sum{};
        evaluate(length, [&](int n, Dual<Lanes> x) { sum += x.tangent * load(by_basis + n); });
        return sum_lanes(sum);
    }
};
constexpr Gaussians EDGE_BASIS{0.11f, 2.f}, RADIUS_BASIS{0.3f, 0.3f};

// Real spherical harmonics of degree 1 and up, scaled so that Σ_m Y_lm(a) Y_lm(b) = P_l(a · b).
class Harmonics {
    float diagonal[MAX_DEGREE + 1], last[MAX_DEGREE + 1][MAX_DEGREE],
        before[MAX_DEGREE + 1][MAX_DEGREE];

public:
    Harmonics() {
        diagonal[0] = diagonal[1] = 1;
        for (int m = 2; m <= MAX_DEGREE; m++)
            diagonal[m] = diagonal[m - 1] * std::sqrt(1 - 0.5 / m);
        for (int l = 1; l <= MAX_DEGREE; l++)
            for (int m = 0; m < l; m++) {
                last[l][m] = (2 * l - 1) / std::sqrt(l * l - m * m);
                before[l][m] = std::sqrt(double((l - 1) * (l - 1) - m * m) / (l * l - m * m));
            }
    }

    // Degree l fills `out` from l² − 1.
    template <class Number>
    void evaluate(int degree, const Number (&direction)[3], Number* out) const {
        const auto [x, y, z] = direction;
        Number cosine = Number{} + 1.f, sine{};
        for (int m = 0; m <= degree; m++) {
            Number below{}, term = Number{} + diagonal[m];
            for (int l = m; l <= degree; l++) {
                if (l > m)
                    below = std::exchange(term, z * term * last[l][m] - below * before[l][m]);
                if (l) out[l * l - 1 + 2 * m] = term * cosine;
                if (m) out[l * l - 2 + 2 * m] = term * sine;
            }
            sine = std::exchange(cosine, cosine * x - sine * y) * y + sine * x;
        }
    }
};

// Fills the tape's geometry for some nodes. `derivatives` [edges, 3 · harmonics] gets dY/dvector.
inline void measure(const Shape& shape, const Graph& graph, int first_node, int nodes,
                    const Tape<Rows>& tape, Rows derivatives) {
    static const Harmonics harmonics;
    constexpr int MOST = MAX_DEGREE * (MAX_DEGREE + 2);
    const int end = graph.edge_start[first_node + nodes], count = shape.harmonics();
    std::copy_n(graph.radius.data() + first_node, nodes, tape.radius[first_node]);
    for (int first = graph.edge_start[first_node]; first < end; first += LANES) {
        const int filled = std::min(LANES, end - first);
        Lanes direction[3] = {}, per_length{}, values[MOST];
        for (int lane = 0, edge = first; lane < filled; lane++, edge++) {
            const auto [x, y, z] = graph.vector[edge];
            const float length = *tape.length[edge] = std::sqrt(x * x + y * y + z * z);
            *tape.fade[edge] = FADE * envelope(length, graph.radius[graph.receiver[edge]]).value;
            direction[0][lane] = x, direction[1][lane] = y, direction[2][lane] = z;
            per_length[lane] = 1 / length;
        }
        for (Lanes& axis : direction) axis *= per_length;
        harmonics.evaluate(shape.degree, direction, values);
        for (int lane = 0; lane < filled; lane++)
            for (int m = 0; m < count; m++) tape.harmonics[first + lane][m] = values[m][lane];
        for (int axis = 0; axis < 3 && derivatives; axis++) {
            Dual<Lanes> turning[3], turned[MOST];
            for (int n = 0; n < 3; n++)
                turning[n] = {direction[n],
                              (float(n == axis) - direction[n] * direction[axis]) * per_length};
            harmonics.evaluate(shape.degree, turning, turned);
            for (int lane = 0; lane < filled; lane++)
                for (int m = 0; m < count; m++)
                    derivatives[first + lane][axis * count + m] = turned[m].tangent[lane];
        }
    }
}

// The energy's derivatives by the geometry: [edges, 3], [edges, 1] and [nodes, 1].
struct Derivatives {
    Rows harmonics, by_vector, by_fade, by_radius;
};

}  // namespace eform::TARGET
