// `Network.forward`, on plain numbers or on the tangents of dual ones.
#pragma once
#include "angles.h"
#include "team.h"

namespace eform::TARGET {

template <class Array>
void activate(const Array in, int rows, int columns, const Array out, const SiluSlopes slopes) {
    if constexpr (std::is_same_v<Array, Rows>)
        if (slopes)
            return each_vector(rows, columns, [&](int row, int n) {
                const auto [value, slope] = silu(in.get(row, n));
                out.set(row, n, value), slopes.set(row, n, slope);
            });
    each_vector(rows, columns,
                [&](int row, int n) { out.set(row, n, silu(in.get(row, n)).value); });
}

template <class Array>
INLINE auto normalising_scale(const Shape& shape, const Array atoms, int node) {
    NumberOf<Array> squares{};
    for (int n = 0; n < shape.width; n += LANES) squares += atoms.get(node, n) * atoms.get(node, n);
    return inverse_root(sum_lanes(squares) * (1.f / shape.unpadded_width) + 1e-6f);
}

// Each crystal's sum of its nodes' rows, weighted unless `shares` is null.
// Runs of nodes are added up in doubles, for the sake of large cells.
inline void sum_crystals(const Graph& graph, const float* shares, Rows nodes, int columns,
                         Rows sums) {
    constexpr int RUN = 32;
    std::vector<double> sum(columns);
    for (int crystal = 0; crystal < graph.crystals(); crystal++) {
        const int end = graph.node_start[crystal + 1];
        std::fill(sum.begin(), sum.end(), 0.0);
        for (int first = graph.node_start[crystal]; first < end; first += RUN)
            for (int n = 0; n < columns; n += LANES) {
                Lanes part{};
                for (int node = first; node < std::min(first + RUN, end); node++)
                    part += (shares ? shares[node] : 1) * nodes.get(node, n);
                UNROLLED_FOR (int lane = 0; lane < LANES; lane++) sum[n + lane] += part[lane];
            }
        std::copy(sum.begin(), sum.end(), sums[crystal]);
    }
}
template <bool VALUES_KNOWN>
void sum_crystals(const Graph& graph, const float* shares, TwoPlanes<VALUES_KNOWN> nodes,
                  int columns, TwoPlanes<VALUES_KNOWN> sums) {
    if (!VALUES_KNOWN) sum_crystals(graph, shares, nodes.value, columns, sums.value);
    sum_crystals(graph, shares, nodes.tangent, columns, sums.tangent);
}

// A block's edge layers, up to the messages.
template <class Array>
void make_messages(const Weights& weights, int index, const Tile& tile, const Tape<Array>& tape,
                   const Scratch<Array>& scratch) {
    const BlockWeights& block = weights.blocks[index];
    const BlockTape<Array>& own = tape.blocks[index];
    const Array received = own.received, sent = own.sent;
    const EdgeLayers<Array> layers = tile.layers(own.layers, scratch.layers);
    const Array values = scratch.edge_values, edges = own.edges.from(tile.first);
    const int rows = tile.rows, width = weights.shape.edge_width;
    for (int row = 0; row < rows; row++) {
        const int receiver = tile.graph.receiver[tile.first + row];
        const int sender = tile.graph.sender[tile.first + row];
        for (int n = 0; n < width; n += LANES)
            values.set(row, n, received.get(receiver, n) + sent.get(sender, n));
    }
    Lookahead ahead;
    ahead.add(own.first_slopes.rows, tile.first, rows), ahead.add(tape.harmonics, tile.first, rows);
    ahead.add(own.hidden_slopes.rows, tile.first, rows),
        ahead.add(own.layers.message, tile.first, rows);
    ahead.add(own.edges, tile.first + rows, rows);
    block.edge_in.forward.apply(edges, rows, layers.first, values, &ahead);
    activate(layers.first, rows, width, values, own.first_slopes.from(tile.first));
    block.angle_in.forward.apply(values, rows, layers.channels);
    block.edge_hidden.forward.apply(values, rows, layers.hidden, {}, &ahead);
    sum_angles(weights.shape, tile, tape, layers.channels, layers.invariants);
    block.angle_out.forward.apply(layers.invariants, rows, layers.hidden, layers.hidden, &ahead);
    activate(layers.hidden, rows, width, values, own.hidden_slopes.from(tile.first));
    block.edge_out.forward.apply(values, rows, layers.message, {}, &ahead);
}

// The tape's geometry must be filled. The pass ends at the input of the read-out's SiLU.
template <class Array>
class Forward {
    const Weights& weights;
    const Shape shape;
    const Graph& graph;
    const Tape<Array>& tape;
    const Array from_state;

    void embed(int first, int nodes, const Scratch<Array>& scratch) const {
        const Array atoms = tape.blocks[0].atoms.from(first);
        RADIUS_BASIS.fill(tape.radius.from(first), nodes, scratch.basis);
        weights.radius_embedding.forward.apply(scratch.basis, nodes, atoms);
        if constexpr (std::is_same_v<Array, Rows>)
            each_vector(nodes, shape.width, [&](int i, int n) {
                atoms.set(i, n,
                          atoms.get(i, n) + weights.elements.rows.get(graph.numbers[first + i], n));
            });
    }

    void project(int index, int first, int nodes) const {
        const BlockWeights& block = weights.blocks[index];
        const BlockTape<Array>& own = tape.blocks[index];
        const Array atoms = own.atoms.from(first), normal = own.normal.from(first);
        for (int i = 0; i < nodes; i++) {
            const auto scale = normalising_scale(shape, atoms, i);
            for (int n = 0; n < shape.width; n += LANES) normal.set(i, n, atoms.get(i, n) * scale);
        }
        const Array bias = Array::constant(block.receive_bias.repeated());
        block.receive.forward.apply(normal, nodes, own.received.from(first), bias);
        block.send.forward.apply(normal, nodes, own.sent.from(first));
    }

    void pass_messages(int index, const Tile& tile, const Scratch<Array>& scratch,
                       const Array total) const {
        const Array edges = tape.blocks[index].edges.from(tile.first),
                    fade = tape.fade.from(tile.first);
        if (index == 0) {
            EDGE_BASIS.fill(tape.length.from(tile.first), tile.rows, scratch.basis);
            weights.edge_embedding.forward.apply(scratch.basis, tile.rows, edges);
        }
        make_messages(weights, index, tile, tape, scratch);
        const Array messages = tile.layers(tape.blocks[index].layers, scratch.layers).message;
        const int width = shape.edge_width;
        for (int node = 0; node < tile.nodes; node++)
            for (int n = 0; n < width; n += LANES) {
                NumberOf<Array> sum{};
                for (int row = tile.start(node), end = tile.start(node + 1); row < end; row++)
                    sum += silu(messages.get(row, n)).value * fade.at(row);
                total.set(node, n, sum);
            }
        if (index + 1 == shape.blocks) return;
        const Array updated = tape.blocks[index + 1].edges.from(tile.first);
        each_vector(tile.rows, width, [&](int row, int n) {
            updated.set(row, n, edges.get(row, n) + messages.get(row, n) * 0.5f);
        });
    }

    void update(int index, int first, int nodes, const Scratch<Array>& scratch) const {
        const BlockWeights& block = weights.blocks[index];
        const BlockTape<Array>& own = tape.blocks[index];
        const Array total = kept_or(own.total, first, scratch.total);
        const Array hidden = kept_or(own.hidden, first, scratch.hidden),
                    values = scratch.atom_values;
        in_tiles(graph, first, nodes, scratch.tile_edges, [&](const Tile& tile) {
            pass_messages(index, tile, scratch, total.from(tile.first_node - first));
        });
        if (shape.cell_mean)
            each_vector(nodes, shape.hidden_width(), [&](int i, int n) {
                values.set(i, n, from_state.get(graph.crystal[first + i], n));
            });
        const Array start = shape.cell_mean ? values : Array::constant(block.atom_bias.repeated());
        block.atom_in.forward.apply(own.normal.from(first), nodes, hidden, start);
        block.total_in.forward.apply(total, nodes, hidden, hidden);
        activate(hidden, nodes, shape.hidden_width(), values, own.atom_slopes.from(first));
        block.atom_out.forward.apply(values, nodes, tape.atoms_after(index).from(first),
                                     own.atoms.from(first));
    }

public:
    Forward(const Weights& weights, const Graph& graph, const Tape<Array>& tape, Arena& arena)
        : weights(weights),
          shape(weights.shape),
          graph(graph),
          tape(tape),
          from_state(arena.array<Array>(graph.crystals(), shape.hidden_width())) {}

    // `scratch` has an entry for each member of the team.
    void run(Team& team, const Scratch<Array>* scratch,
             const eform_domain* domain = nullptr) const {
        for (int index = 0; index < shape.blocks; index++) {
            team.in_chunks(graph.nodes(), CHUNK_NODES, [&](int first, int nodes, int member) {
                if (index == 0) embed(first, nodes, scratch[member]);
                project(index, first, nodes);
            });
            if constexpr (std::is_same_v<Array, Rows>)
                if (domain) domain->share(domain->context, tape.blocks[index].sent.data);
            if (shape.cell_mean) {
                const BlockWeights& block = weights.blocks[index];
                const BlockTape<Array>& own = tape.blocks[index];
                sum_crystals(graph, graph.atom_share.data(), own.normal, shape.width, own.state);
                block.state_in.forward.apply(own.state, graph.crystals(), from_state,
                                             Array::constant(block.atom_bias.repeated()));
            }
            team.in_chunks(graph.nodes(), CHUNK_NODES, [&](int first, int nodes, int member) {
                update(index, first, nodes, scratch[member]);
                if (index + 1 < shape.blocks) return;
                weights.readout_hidden.forward.apply(
                    tape.last_atoms.from(first), nodes, tape.readout.from(first),
                    Array::constant(weights.readout_bias.repeated()));
            });
        }
    }
};

}  // namespace eform::TARGET
