// A training step's two halves, between which PyTorch takes the loss.
#pragma once
#include "pass.h"

namespace eform::TARGET {

class Step {
    struct Group {
        Pass pass;
        int64_t first_node;
        std::vector<int64_t> slot_of;  // each edge's place among all slots
    };
    // A fixed share of the groups with its own sums, so that a gradient is repeatable.
    struct Share {
        Arena temporary;
        std::vector<float> gradients;
    };
    std::vector<Group> groups;
    std::vector<Share> shares;
    int group_count = 0;

    static void read(const eform_slot_graph& from, int begin, int end, Group& group) {
        Graph& graph = group.pass.graph;
        const Vector3* vectors = (const Vector3*)from.vector;
        graph.clear(), group.slot_of.clear();
        int64_t node = group.first_node;
        for (int crystal = begin; crystal < end && from.sizes[crystal]; crystal++) {
            const int64_t first = node, last = node + from.sizes[crystal] - 1;
            for (; node <= last; node++) {
                for (int64_t slot = node * from.slots; slot < (node + 1) * from.slots; slot++) {
                    const auto [x, y, z] = vectors[slot];
                    if (!(std::sqrt(x * x + y * y + z * z) < from.radius[node])) continue;
                    require(first <= from.sender[slot] && from.sender[slot] <= last,
                            "an edge comes from another crystal");
                    graph.add_edge(from.sender[slot] - group.first_node, vectors[slot]);
                    group.slot_of.push_back(slot);
                }
                require(0 <= from.numbers[node] && from.numbers[node] < EFORM_ELEMENTS,
                        "a node is no element");
                graph.end_node(from.numbers[node], from.atom_share[node], from.radius[node]);
            }
            graph.end_crystal();
        }
    }

public:
    Weights weights;

    // `by_vector` and `by_radius` are null, or start at zero.
    void forward(const eform_slot_graph& graph, int threads, float* energies, Vector3* by_vector,
                 float* by_radius) {
        const int64_t nodes =
            std::accumulate(graph.sizes, graph.sizes + graph.crystals, int64_t(0));
        const int most = std::clamp<int64_t>(nodes / (2 * threads), 16, CHUNK_NODES);
        const std::vector<int> bounds = group_crystals(graph.sizes, graph.crystals, most);
        group_count = bounds.size() - 1;
        if (int(groups.size()) < group_count) groups.resize(group_count);
        shares.resize(std::min(threads, group_count));
        for (int64_t index = 0, node = 0; index < group_count; index++) {
            groups[index].first_node = node;
            node =
                std::accumulate(graph.sizes + bounds[index], graph.sizes + bounds[index + 1], node);
        }
        Team(shares.size()).run(group_count, [&](int index, int member) {
            Group& group = groups[index];
            Pass& pass = group.pass;
            Team alone;
            const tiles::Registers registers(weights.bf16);
            read(graph, bounds[index], bounds[index + 1], group);
            pass.evaluate(weights, Purpose::TRAINING, by_vector, alone, shares[member].temporary);
            std::copy(pass.energies.begin(), pass.energies.end(), energies + group.first_node);
            if (!by_vector) return;
            std::copy_n(pass.derivatives.by_radius.data, pass.graph.nodes(),
                        by_radius + group.first_node);
            for (int edge = 0; edge < pass.graph.edges(); edge++)
                std::copy_n(pass.derivatives.by_vector[edge], 3,
                            by_vector[group.slot_of[edge]].data());
        });
    }

    // From the loss's derivatives by the outputs of `forward`. `gradients` starts at zero.
    void backward(const float* seeds, const Vector3* along_vector, const float* along_radius,
                  float* gradients) {
        const int count = shares.size();
        std::vector<int> owner(group_count);
        std::vector<int64_t> load(count);
        for (int index = group_count; index--;) {
            owner[index] = std::min_element(load.begin(), load.end()) - load.begin();
            load[owner[index]] += groups[index].pass.graph.nodes();
        }
        Team(count).run(count, [&](int own, int) {
            const tiles::Registers registers(weights.bf16);
            Share& share = shares[own];
            share.gradients.assign(weights.count, 0.f);
            float* sums = share.gradients.data();
            std::vector<Vector3> along_edges;
            // The last groups' tapes are still in cache.
            for (int index = group_count; index--;) {
                if (owner[index] != own) continue;
                const auto& [pass, first, slot_of] = groups[index];
                if (!along_vector) {
                    pass.add_gradients(weights, seeds + first, share.temporary, sums);
                    continue;
                }
                along_edges.clear();
                for (int64_t slot : slot_of) along_edges.push_back(along_vector[slot]);
                pass.add_gradients(weights, seeds + first, along_edges.data(), along_radius + first,
                                   share.temporary, sums);
            }
        });
        for (Share& share : shares) weights.add_unpadded(share.gradients.data(), gradients);
    }
};

}  // namespace eform::TARGET
