// A few crystals' nodes and filled edge slots. `CrystalGraph` in Python has the same meanings.
#pragma once
#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <vector>

namespace eform::TARGET {

using Vector3 = std::array<float, 3>;

struct Graph {
    // Crystal c has nodes `node_start[c]` to `node_start[c + 1]`; node i receives edges likewise.
    std::vector<int32_t> node_start{0}, edge_start{0};
    // Ghosts, which send edges and receive none, come after the nodes in `numbers` alone.
    std::vector<int32_t> numbers, crystal;
    std::vector<float> atom_share, radius;
    std::vector<int32_t> receiver, sender;
    std::vector<Vector3> vector;
    // Node i sends the edges that `sent_edges` lists from `sent_start[i]` to `sent_start[i + 1]`.
    std::vector<int32_t> sent_start, sent_edges;

    int crystals() const { return node_start.size() - 1; }
    int nodes() const { return radius.size(); }
    int senders() const { return numbers.size(); }
    int edges() const { return sender.size(); }

    // It keeps its memory.
    void clear() {
        node_start = edge_start = {0};
        numbers.clear(), crystal.clear(), atom_share.clear(), radius.clear();
        receiver.clear(), sender.clear(), vector.clear();
    }

    // A node's edges come first, then the node, and after its last node the crystal.
    void add_edge(int from, Vector3 towards_sender) {
        receiver.push_back(nodes()), sender.push_back(from), vector.push_back(towards_sender);
    }
    void end_node(int number, float share, float node_radius) {
        numbers.push_back(number), atom_share.push_back(share), radius.push_back(node_radius);
        crystal.push_back(crystals()), edge_start.push_back(edges());
    }
    void end_crystal() { node_start.push_back(nodes()); }

    int most_edges() const {
        int most = 0;
        for (int i = 0; i < nodes(); i++) most = std::max(most, edge_start[i + 1] - edge_start[i]);
        return most;
    }

    // Gathering by sender needs no locks, and sums in one order on any number of threads.
    void list_sent_edges() {
        sent_start.assign(senders() + 1, 0), sent_edges.resize(edges());
        for (int from : sender) sent_start[from]++;
        std::partial_sum(sent_start.begin(), sent_start.end(), sent_start.begin());
        for (int edge = edges(); edge--;) sent_edges[--sent_start[sender[edge]]] = edge;
    }
};

// Runs of whole crystals, each ended before it would pass `most` nodes: their bounds.
inline std::vector<int> group_crystals(const int64_t* sizes, int crystals, int most) {
    std::vector<int> bounds{0};
    int64_t nodes = 0;
    for (int crystal = 0; crystal < crystals; nodes += sizes[crystal++])
        if (nodes && sizes[crystal] && nodes + sizes[crystal] > most)
            bounds.push_back(crystal), nodes = 0;
    bounds.push_back(crystals);
    return bounds;
}

}  // namespace eform::TARGET
