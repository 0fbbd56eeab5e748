// One graph's way through the network: energies, then derivatives by the geometry, then weight
// gradients.
#pragma once
#include "backward.h"

namespace eform::TARGET {

class Pass {
    Arena kept;
    std::vector<Rows> arrays;  // in the order that `lay_out_tape` asks for them
    Purpose purpose;
    Tape<Rows> tape;

    template <class Array>
    std::vector<Scratch<Array>> scratch_for(const Team& team, const Shape& shape,
                                            Arena& arena) const {
        std::vector<Scratch<Array>> scratch;
        for (int member = 0; member < team.size(); member++)
            scratch.emplace_back(arena, shape, graph);
        return scratch;
    }

    double atomic_energy(const Weights& weights, int node, Rows features) const {
        Lanes learned{};
        for (int n = 0; n < weights.shape.width; n += LANES) {
            const Lanes feature = silu(tape.readout.get(node, n)).value;
            learned += feature * weights.readout.rows.get(0, n);
            features.set(node, n, feature);
        }
        double energy =
            double(sum_lanes(learned)) + weights.offsets.rows.at(0, graph.numbers[node]);
        for (int edge = graph.edge_start[node]; edge < graph.edge_start[node + 1]; edge++) {
            const float reach = core_reach(weights, graph, edge);
            energy += core_repulsion(tape.length.at(edge), graph.radius[node], reach).value;
        }
        return energy;
    }

    void move_geometry(const Shape& shape, const Vector3* along_vector, const float* along_radius,
                       const Tape<TangentRows>& moved) const {
        const int count = shape.harmonics();
        std::copy_n(along_radius, graph.nodes(), moved.radius.tangent.data);
        for (int edge = 0; edge < graph.edges(); edge++) {
            const auto [x, y, z] = along_vector[edge];
            const Vector3& vector = graph.vector[edge];
            const int node = graph.receiver[edge];
            const float length = tape.length.at(edge), *turning = derivatives.harmonics[edge];
            const float stretch = (x * vector[0] + y * vector[1] + z * vector[2]) / length;
            const Radial fade = envelope(length, graph.radius[node]);
            *moved.length.tangent[edge] = stretch;
            *moved.fade.tangent[edge] =
                FADE * (fade.by_length * stretch + fade.by_radius * along_radius[node]);
            float* harmonics = moved.harmonics.tangent[edge];
            for (int m = 0; m < count; m++)
                harmonics[m] = x * turning[m] + y * turning[count + m] + z * turning[2 * count + m];
        }
    }

public:
    Graph graph;
    std::vector<double> energies;  // [nodes], eV
    Rows mean_features;            // [crystals, width]
    Derivatives derivatives;

    // What it takes from `temporary` is free again when it returns.
    void evaluate(const Weights& weights, Purpose new_purpose, bool with_derivatives, Team& team,
                  Arena& temporary, const eform_domain* domain = nullptr) {
        const Shape& shape = weights.shape;
        purpose = new_purpose, derivatives = {};
        kept.reset(), temporary.reset(), arrays.clear();
        energies.resize(graph.nodes());
        if (purpose != Purpose::ENERGY) graph.list_sent_edges();
        tape = lay_out_tape<Rows>(shape, graph, purpose, [&](int rows, int columns) {
            return arrays.emplace_back(kept.rows(rows, columns));
        });
        if (purpose == Purpose::FORCES) keep_slopes(tape, shape, graph, kept);
        mean_features = kept.rows(graph.crystals(), shape.width);
        if (with_derivatives) {
            auto zeros = [&](int rows, int columns) {
                const Rows array = kept.rows(rows, columns);
                return std::fill_n(array.data, int64_t(rows) * columns, 0.f), array;
            };
            derivatives = {kept.rows(graph.edges(), 3 * shape.harmonics()), zeros(graph.edges(), 3),
                           zeros(graph.edges(), 1), zeros(graph.nodes(), 1)};
        }
        const auto scratch = scratch_for<Rows>(team, shape, temporary);
        const Rows features = temporary.rows(graph.nodes(), shape.width);

        team.in_chunks(graph.nodes(), CHUNK_NODES, [&](int first, int nodes, int) {
            measure(shape, graph, first, nodes, tape, derivatives.harmonics);
        });
        Forward<Rows>(weights, graph, tape, temporary).run(team, scratch.data(), domain);
        team.in_chunks(graph.nodes(), CHUNK_NODES, [&](int first, int nodes, int) {
            for (int node = first; node < first + nodes; node++)
                energies[node] = atomic_energy(weights, node, features);
        });
        sum_crystals(graph, graph.atom_share.data(), features, shape.width, mean_features);
        if (with_derivatives)
            Backward<Rows, true>(weights, graph, tape, purpose, temporary, derivatives, nullptr,
                                 domain)
                .run(team, scratch.data(), [](int) { return 1.f; });
    }

    // Adds the gradient of Σ seeds · energies.
    void add_gradients(const Weights& weights, const float* seeds, Arena& temporary,
                       float* gradients) const {
        Team alone;
        temporary.reset();
        const auto scratch = scratch_for<Rows>(alone, weights.shape, temporary);
        Backward<Rows, false>(weights, graph, tape, purpose, temporary, {}, gradients)
            .run(alone, scratch.data(), [&](int node) { return seeds[node]; });
    }

    // Adds that of Σ seeds · energies + along_vector · by_vector + along_radius · by_radius.
    void add_gradients(const Weights& weights, const float* seeds, const Vector3* along_vector,
                       const float* along_radius, Arena& temporary, float* gradients) const {
        const Shape& shape = weights.shape;
        Team alone;
        temporary.reset();
        std::vector<Rows> tangents;
        size_t next = 0;
        const auto moved =
            lay_out_tape<TangentRows>(shape, graph, purpose, [&](int rows, int columns) {
                return TangentRows{arrays[next++],
                                   tangents.emplace_back(temporary.rows(rows, columns))};
            });
        next = 0;
        const auto both = lay_out_tape<DualRows>(shape, graph, purpose, [&](int, int) {
            return next++, DualRows{arrays[next - 1], tangents[next - 1]};
        });
        move_geometry(shape, along_vector, along_radius, moved);
        Forward<TangentRows>(weights, graph, moved, temporary)
            .run(alone, scratch_for<TangentRows>(alone, shape, temporary).data());
        const auto scratch = scratch_for<DualRows>(alone, shape, temporary);
        Backward<DualRows, false>(weights, graph, both, purpose, temporary, {}, gradients)
            .run(alone, scratch.data(), [&](int node) { return Dual{1.f, seeds[node]}; });
    }
};

}  // namespace eform::TARGET
