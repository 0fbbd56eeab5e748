// What a forward pass leaves for the passes after it, and the scratch arrays of one thread.
#pragma once
#include "graph.h"
#include "silu_slopes.h"
#include "weights.h"

namespace eform::TARGET {

// Nodes go through in chunks, and a chunk's edges in tiles that stay in cache for all layers.
constexpr int CHUNK_NODES = 96, TILE_EDGES = 108;
// Past this many nodes the tape is far from any cache, and keeps its SiLUs' slopes in 16 bits.
constexpr int MAX_UNPACKED_NODES = 2048;

enum class Purpose { ENERGY, FORCES, TRAINING };

// The inputs of the three SiLUs, and both sides of the sums over angles.
template <class Array>
struct EdgeLayers {
    Array first, channels, invariants, hidden, message;
};

template <class Array>
struct BlockTape {
    Array atoms, edges, normal, received, sent, state, total, hidden;
    EdgeLayers<Array> layers;
    SiluSlopes first_slopes, hidden_slopes, atom_slopes;  // for forces, in the place of the inputs
};

// An array with no data is not kept: the passes use scratch in its place.
template <class Array>
struct Tape {
    Array radius, length, fade, harmonics, last_atoms, readout;
    std::vector<BlockTape<Array>> blocks;

    Array atoms_after(int block) const {
        return block + 1 < int(blocks.size()) ? blocks[block + 1].atoms : last_atoms;
    }
};

// `make(rows, columns)` gives each array. Its calls are alike for one graph and purpose.
template <class Array, class Make>
Tape<Array> lay_out_tape(const Shape& shape, const Graph& graph, Purpose purpose, Make make) {
    const int nodes = graph.nodes(), edges = graph.edges(), edge = shape.edge_width;
    const bool training = purpose == Purpose::TRAINING, backward = purpose != Purpose::ENERGY;

    Tape<Array> tape;
    tape.radius = make(nodes, 1), tape.length = make(edges, 1), tape.fade = make(edges, 1);
    tape.harmonics = make(edges, shape.harmonics());
    BlockTape<Array> block{};
    for (int index = 0; index < shape.blocks; index++) {
        // An array that is not made again is the last block's, overwritten.
        if (!index || backward) block.atoms = make(nodes, shape.width);
        if (!index || training) {
            block.edges = make(edges, edge), block.normal = make(nodes, shape.width);
            block.received = make(nodes, edge), block.sent = make(graph.senders(), edge);
        }
        block.state = make(graph.crystals(), shape.width);
        if (backward)
            block.layers.message = make(edges, edge),
            block.layers.channels = make(edges, shape.channels);
        if (training) {
            block.layers.first = make(edges, edge), block.layers.hidden = make(edges, edge);
            block.layers.invariants = make(edges, shape.invariants());
            block.total = make(nodes, edge), block.hidden = make(nodes, shape.hidden_width());
        }
        tape.blocks.push_back(block);
    }
    tape.last_atoms = backward ? make(nodes, shape.width) : block.atoms;
    tape.readout = training ? make(nodes, shape.width) : block.normal;
    return tape;
}

inline void keep_slopes(Tape<Rows>& tape, const Shape& shape, const Graph& graph, Arena& arena) {
    const bool packed = graph.nodes() > MAX_UNPACKED_NODES;
    for (BlockTape<Rows>& block : tape.blocks) {
        block.first_slopes = SiluSlopes::make(arena, graph.edges(), shape.edge_width, packed);
        block.hidden_slopes = SiluSlopes::make(arena, graph.edges(), shape.edge_width, packed);
        block.atom_slopes = SiluSlopes::make(arena, graph.nodes(), shape.hidden_width(), packed);
    }
}

template <class Array>
struct Scratch {
    int tile_edges;
    EdgeLayers<Array> layers;
    Array edge_values, by_message, by_hidden, by_invariants, by_channels, basis;
    Array total, hidden, atom_values, by_atoms, by_sent;
    Rows by_vector_lanes;

    Scratch(Arena& arena, const Shape& shape, const Graph& graph)
        : tile_edges(std::max(TILE_EDGES, graph.most_edges())) {
        // An odd number of cache lines a row spreads a column over all cache sets.
        auto rows = [&](int count, int columns) {
            return arena.array<Array>(count, ((columns + 15) / 16 | 1) * 16);
        };
        for (Array* array : {&layers.first, &layers.hidden, &layers.message, &edge_values,
                             &by_message, &by_hidden})
            *array = rows(tile_edges, shape.edge_width);
        for (Array* array : {&layers.channels, &by_channels})
            *array = rows(tile_edges, shape.channels);
        for (Array* array : {&layers.invariants, &by_invariants})
            *array = rows(tile_edges, shape.invariants());
        basis = rows(std::max(tile_edges, CHUNK_NODES), RADIAL_SIZE);
        for (Array* array : {&total, &by_sent}) *array = rows(CHUNK_NODES, shape.edge_width);
        for (Array* array : {&hidden, &atom_values})
            *array = rows(CHUNK_NODES, shape.hidden_width());
        by_atoms = rows(CHUNK_NODES, shape.width);
        by_vector_lanes = arena.rows(tile_edges, 3 * CHANNEL_LANES);
    }
};

template <class Array>
Array kept_or(Array kept, int first, Array scratch) {
    return kept ? kept.from(first) : scratch;
}

// Whole nodes' edges. Rows count from the tile's first edge.
struct Tile {
    const Graph& graph;
    int first_node, nodes, first, rows;

    int start(int node) const { return graph.edge_start[first_node + node] - first; }

    template <class Array>
    EdgeLayers<Array> layers(const EdgeLayers<Array>& kept,
                             const EdgeLayers<Array>& scratch) const {
        return {kept_or(kept.first, first, scratch.first),
                kept_or(kept.channels, first, scratch.channels),
                kept_or(kept.invariants, first, scratch.invariants),
                kept_or(kept.hidden, first, scratch.hidden),
                kept_or(kept.message, first, scratch.message)};
    }
};

template <class Work>
void in_tiles(const Graph& graph, int first_node, int nodes, int most_edges, Work work) {
    const int32_t* start = graph.edge_start.data();
    for (int node = first_node, end = node; node < first_node + nodes; node = end) {
        while (end < first_node + nodes && start[end + 1] - start[node] <= most_edges) end++;
        work(Tile{graph, node, end - node, start[node], start[end] - start[node]});
    }
}

}  // namespace eform::TARGET
