// The backward pass. "by_x" is the derivative by x of the sum of atomic energies times their seeds.
// With FORCES it goes on to the geometry, and otherwise to the weights.
#pragma once
#include "forward.h"

namespace eform::TARGET {

template <class Array, bool FORCES>
class Backward {
    using Number = NumberOf<Array>;
    const Weights& weights;
    const Shape shape;
    const Graph& graph;
    const Tape<Array>& tape;
    const Derivatives derivatives;
    float* const gradients;
    const eform_domain* const domain;
    Array by_atoms, by_normal, by_hidden, by_received, by_edges, by_firsts, by_from_state, by_state;

    void add_gradient(const Layer& layer, Array by_output, Array input, int rows) const {
        if constexpr (!FORCES) layer.add_gradient(gradients, by_output, input, rows);
    }

    INLINE void add_gradient(const Table& table, int row, int column, Number x) const {
        if constexpr (!FORCES) {
            const Rows sum = table.gradient(gradients);
            sum.set(row, column, sum.get(row, column) + gradient_part(x));
        }
    }

    // by_input = by_output · SiLU′(input). Only weight gradients need the `values` of the SiLU.
    static void deactivate(const Array input, const SiluSlopes slopes, const Array by_output,
                           int rows, int columns, const Array by_input, const Array values) {
        if constexpr (FORCES)
            if (slopes)
                return each_vector(rows, columns, [&](int row, int n) {
                    by_input.set(row, n, by_output.get(row, n) * slopes.get(row, n));
                });
        each_vector(rows, columns, [&](int row, int n) {
            const auto activation = silu(input.get(row, n));
            by_input.set(row, n, by_output.get(row, n) * activation.slope);
            if (!FORCES) values.set(row, n, activation.value);
        });
    }

    template <class Seed>
    void read_out(int first, int nodes, const Scratch<Array>& scratch, Seed seed) const {
        const Array readout = tape.readout.from(first), by_readout = scratch.by_atoms;
        each_vector(nodes, shape.width, [&](int i, int n) {
            const auto activation = silu(readout.get(i, n));
            const Number x = seed(first + i) * weights.readout.rows.get(0, n) * activation.slope;
            by_readout.set(i, n, x);
            add_gradient(weights.readout_bias, 0, n, x);
            add_gradient(weights.readout, 0, n, activation.value * seed(first + i));
        });
        for (int node = first; node < first + nodes && !FORCES; node++)
            weights.offsets.gradient(gradients)[0][graph.numbers[node]] +=
                gradient_part(seed(node));
        add_gradient(weights.readout_hidden, by_readout, tape.last_atoms.from(first), nodes);
        weights.readout_hidden.backward.apply(by_readout, nodes, by_atoms.from(first));
    }

    // Where no later pass reads the tape, the derivative by the first layer overwrites a part of
    // it.
    Array by_first_of(int index) const {
        return by_firsts ? by_firsts : tape.blocks[index].layers.message;
    }

    void pass_messages(int index, const Tile& tile, const Scratch<Array>& scratch,
                       const Array by_total) const {
        const BlockWeights& block = weights.blocks[index];
        const BlockTape<Array>& own = tape.blocks[index];
        const EdgeLayers<Array> layers = tile.layers(own.layers, scratch.layers);
        const Array by_own = by_edges.from(tile.first), fade = tape.fade.from(tile.first);
        const Array by_message = scratch.by_message, by_inner = scratch.by_hidden;
        const Array by_first = by_first_of(index).from(tile.first), values = scratch.edge_values;
        const int rows = tile.rows, width = shape.edge_width;
        const bool edges_are_read = index + 1 < shape.blocks;

        for (int row = 0; row < rows; row++) {
            const int node = graph.receiver[tile.first + row] - tile.first_node;
            Number by_fade{};
            for (int n = 0; n < width; n += LANES) {
                const auto activation = silu(layers.message.get(row, n));
                Number x = by_total.get(node, n) * fade.at(row) * activation.slope;
                if (edges_are_read) x += by_own.get(row, n) * 0.5f;
                by_message.set(row, n, x);
                by_fade += by_total.get(node, n) * activation.value;
            }
            if constexpr (FORCES) *derivatives.by_fade[tile.first + row] += sum_lanes(by_fade);
        }
        Lookahead ahead;
        for (const Rows array : {own.hidden_slopes.rows, derivatives.harmonics})
            ahead.add(array, tile.first, rows);
        for (const Array array :
             {own.layers.hidden, tape.harmonics, own.layers.channels, own.layers.first})
            ahead.add(array, tile.first, rows);
        ahead.add(own.first_slopes.rows, tile.first, rows);
        for (const Array array : {own.layers.message, by_edges})
            ahead.add(array, tile.first + rows, rows);
        block.edge_out.backward.apply(by_message, rows, by_inner, {}, &ahead);
        deactivate(layers.hidden, own.hidden_slopes.from(tile.first), by_inner, rows, width,
                   by_inner, values);
        add_gradient(block.edge_out, by_message, values, rows);
        add_gradient(block.angle_out, by_inner, layers.invariants, rows);

        block.angle_out.backward.apply(by_inner, rows, scratch.by_invariants, {}, &ahead);
        sum_angles_back<FORCES>(shape, tile, tape, layers.channels, scratch, derivatives);
        const Array by_activated = by_message;
        block.edge_hidden.backward.apply(by_inner, rows, by_activated, {}, &ahead);
        block.angle_in.backward.apply(scratch.by_channels, rows, by_activated, by_activated,
                                      &ahead);
        deactivate(layers.first, own.first_slopes.from(tile.first), by_activated, rows, width,
                   by_first, values);
        add_gradient(block.edge_hidden, by_inner, values, rows);
        add_gradient(block.angle_in, scratch.by_channels, values, rows);
        add_gradient(block.edge_in, by_first, own.edges.from(tile.first), rows);
        block.edge_in.backward.apply(by_first, rows, by_own, edges_are_read ? by_own : Array{},
                                     &ahead);

        for (int node = 0; node < tile.nodes; node++)
            for (int n = 0; n < width; n += LANES) {
                Number sum{};
                for (int row = tile.start(node), end = tile.start(node + 1); row < end; row++)
                    sum += by_first.get(row, n);
                by_received.set(tile.first_node + node, n, sum);
                add_gradient(block.receive_bias, 0, n, sum);
            }
        if (index == 0) embed_edges(tile, scratch);
    }

    void embed_edges(const Tile& tile, const Scratch<Array>& scratch) const {
        if constexpr (FORCES) {
            weights.edge_embedding.backward.apply(by_edges.from(tile.first), tile.rows,
                                                  scratch.basis);
            for (int row = 0, edge = tile.first; row < tile.rows; row++, edge++) {
                const int node = graph.receiver[edge];
                const float length = tape.length.at(edge), radius = graph.radius[node];
                const float by_envelope = FADE * derivatives.by_fade.at(edge);
                const Radial fade = envelope(length, radius);
                const Radial core =
                    core_repulsion(length, radius, core_reach(weights, graph, edge));
                const float by_length = EDGE_BASIS.by_length(length, scratch.basis[row]) +
                                        by_envelope * fade.by_length + core.by_length;
                for (int axis = 0; axis < 3; axis++)
                    derivatives.by_vector[edge][axis] +=
                        by_length / length * graph.vector[edge][axis];
                *derivatives.by_radius[node] += by_envelope * fade.by_radius + core.by_radius;
            }
        } else {
            EDGE_BASIS.fill(tape.length.from(tile.first), tile.rows, scratch.basis);
            add_gradient(weights.edge_embedding, by_edges.from(tile.first), scratch.basis,
                         tile.rows);
        }
    }

    void update(int index, int first, int nodes, const Scratch<Array>& scratch) const {
        const BlockWeights& block = weights.blocks[index];
        const BlockTape<Array>& own = tape.blocks[index];
        const Array by_own = kept_or(by_hidden, first, scratch.hidden), by_total = scratch.total;
        block.atom_out.backward.apply(by_atoms.from(first), nodes, by_own);
        deactivate(own.hidden.from(first), own.atom_slopes.from(first), by_own, nodes,
                   shape.hidden_width(), by_own, scratch.atom_values);
        each_vector(FORCES ? 0 : nodes, shape.hidden_width(),
                    [&](int i, int n) { add_gradient(block.atom_bias, 0, n, by_own.get(i, n)); });
        add_gradient(block.atom_out, by_atoms.from(first), scratch.atom_values, nodes);
        add_gradient(block.atom_in, by_own, own.normal.from(first), nodes);
        add_gradient(block.total_in, by_own, own.total.from(first), nodes);
        block.atom_in.backward.apply(by_own, nodes, by_normal.from(first));
        block.total_in.backward.apply(by_own, nodes, by_total);
        in_tiles(graph, first, nodes, scratch.tile_edges, [&](const Tile& tile) {
            pass_messages(index, tile, scratch, by_total.from(tile.first_node - first));
        });
    }

    // Each sender's sum over the edges that it sends.
    void gather_sent(int index, int first, int senders, const Array by_sent) const {
        const Array by_first = by_first_of(index);
        each_vector(senders, shape.edge_width, [&](int i, int n) {
            Number sum{};
            for (int k = graph.sent_start[first + i]; k < graph.sent_start[first + i + 1]; k++) {
                sum += by_first.get(graph.sent_edges[k], n);
                by_first.prefetch(graph.sent_edges[std::min(k + 32, graph.edges() - 1)], n);
            }
            by_sent.set(i, n, sum);
        });
    }

    // It leaves the sums, with those of the ghosts added, in the place of `sent`.
    void collect_sent(int index, Team& team) const {
        const Array by_sent = tape.blocks[index].sent;
        team.in_chunks(graph.senders(), CHUNK_NODES, [&](int first, int senders, int) {
            gather_sent(index, first, senders, by_sent.from(first));
        });
        domain->collect(domain->context, by_sent.data);
    }

    void project(int index, int first, int nodes, const Scratch<Array>& scratch) const {
        const BlockWeights& block = weights.blocks[index];
        const BlockTape<Array>& own = tape.blocks[index];
        const Array by_sent = domain ? own.sent.from(first) : scratch.by_sent;
        const Array by_own = by_normal.from(first), atoms = own.atoms.from(first);
        if (!domain) gather_sent(index, first, nodes, by_sent);
        add_gradient(block.send, by_sent, own.normal.from(first), nodes);
        add_gradient(block.receive, by_received.from(first), own.normal.from(first), nodes);
        block.send.backward.apply(by_sent, nodes, by_own, by_own);
        block.receive.backward.apply(by_received.from(first), nodes, by_own, by_own);
        for (int i = 0, node = first; i < nodes; i++, node++) {
            Number products{};
            for (int n = 0; n < shape.width; n += LANES) {
                Number x = by_own.get(i, n);
                if (shape.cell_mean)
                    x += by_state.get(graph.crystal[node], n) * graph.atom_share[node];
                by_own.set(i, n, x), products += x * atoms.get(i, n);
            }
            const auto scale = normalising_scale(shape, atoms, i);
            const auto along = sum_lanes(products) * scale * scale * (1.f / shape.unpadded_width);
            for (int n = 0; n < shape.width; n += LANES) {
                const Number across = by_own.get(i, n) - atoms.get(i, n) * along;
                by_atoms.set(node, n, by_atoms.get(node, n) + across * scale);
            }
        }
    }

    void embed_atoms(int first, int nodes, const Scratch<Array>& scratch) const {
        if constexpr (FORCES) {
            weights.radius_embedding.backward.apply(by_atoms.from(first), nodes, scratch.basis);
            for (int i = 0, node = first; i < nodes; i++, node++)
                *derivatives.by_radius[node] +=
                    RADIUS_BASIS.by_length(graph.radius[node], scratch.basis[i]);
        } else {
            RADIUS_BASIS.fill(tape.radius.from(first), nodes, scratch.basis);
            add_gradient(weights.radius_embedding, by_atoms.from(first), scratch.basis, nodes);
            each_vector(nodes, shape.width, [&](int i, int n) {
                add_gradient(weights.elements, graph.numbers[first + i], n,
                             by_atoms.get(first + i, n));
            });
        }
    }

public:
    // `derivatives` or `gradients` is added to. Gradients need a team of one.
    Backward(const Weights& weights, const Graph& graph, const Tape<Array>& tape, Purpose purpose,
             Arena& arena, const Derivatives& derivatives, float* gradients,
             const eform_domain* domain = nullptr)
        : weights(weights),
          shape(weights.shape),
          graph(graph),
          tape(tape),
          derivatives(derivatives),
          gradients(gradients),
          domain(domain) {
        const bool tape_is_kept = purpose == Purpose::TRAINING;
        auto make = [&](int rows, int columns) { return arena.array<Array>(rows, columns); };
        by_atoms = tape_is_kept ? make(graph.nodes(), shape.width) : tape.last_atoms;
        by_normal = make(graph.nodes(), shape.width);
        if (shape.cell_mean) by_hidden = make(graph.nodes(), shape.hidden_width());
        by_received = make(graph.nodes(), shape.edge_width);
        by_from_state = make(graph.crystals(), shape.hidden_width());
        by_state = make(graph.crystals(), shape.width);
        by_edges = tape_is_kept ? make(graph.edges(), shape.edge_width) : tape.blocks[0].edges;
        if (tape_is_kept) by_firsts = make(graph.edges(), shape.edge_width);
    }

    // seed(node) is the factor of that node's energy.
    template <class Seed>
    void run(Team& team, const Scratch<Array>* scratch, Seed seed) const {
        for (int index = shape.blocks; index--;) {
            team.in_chunks(graph.nodes(), CHUNK_NODES, [&](int first, int nodes, int member) {
                if (index + 1 == shape.blocks) read_out(first, nodes, scratch[member], seed);
                update(index, first, nodes, scratch[member]);
            });
            if constexpr (FORCES)
                if (domain) collect_sent(index, team);
            if (shape.cell_mean) {
                const Layer& state_in = weights.blocks[index].state_in;
                sum_crystals(graph, nullptr, by_hidden, shape.hidden_width(), by_from_state);
                add_gradient(state_in, by_from_state, tape.blocks[index].state, graph.crystals());
                state_in.backward.apply(by_from_state, graph.crystals(), by_state);
            }
            team.in_chunks(graph.nodes(), CHUNK_NODES, [&](int first, int nodes, int member) {
                project(index, first, nodes, scratch[member]);
                if (index == 0) embed_atoms(first, nodes, scratch[member]);
            });
        }
    }
};

}  // namespace eform::TARGET
