// From crystals to energies, forces and virials. No result depends on the batch or on the threads.
#pragma once
#include "neighbors.h"
#include "pass.h"

namespace eform::TARGET {

// Threads share a structure only if each gets enough of it.
constexpr int NODES_FOR_A_THREAD = 8;

struct Model : eform_model {
    std::vector<Weights> members;

    void add_member(const eform_weights& weights) override {
        members.emplace_back().set(weights);
        description.network = weights.network, description.members = members.size();
        description.halo_width = members[0].shape.edge_width;
    }

    double reference_energy(int64_t number) const {
        return knows(&number, 1) ? reference_energies[number] : 0;
    }

    template <class Number>
    bool knows(const Number* numbers, int64_t atoms) const {
        return std::all_of(numbers, numbers + atoms, [&](Number number) {
            return 0 < number && number < EFORM_ELEMENTS && description.knows[number];
        });
    }
};

// One graph's memory, which serves again for the next.
struct Worker {
    Pass pass;
    Arena temporary;
    Search search;

    // The chain rule of `forces_and_virial` in Python: visit(pair, dE/dvector, its virial).
    template <class Visit>
    void each_pair(double share, Visit visit) const {
        int edge = 0;
        for (const Pair& pair : search.pairs) {
            const Point b{pair.vector[0], pair.vector[1], pair.vector[2]};
            const double through_radius =
                pass.derivatives.by_radius.at(pair.receiver) * pair.radius_slope;
            Point a = b * (through_radius / b.length());
            if (pair.is_edge) {
                const float* by_vector = pass.derivatives.by_vector[edge++];
                a = a + Point{by_vector[0], by_vector[1], by_vector[2]};
            }
            a = a * share;
            const double virial[6] = {a.x * b.x,
                                      a.y * b.y,
                                      a.z * b.z,
                                      (a.x * b.y + a.y * b.x) / 2,
                                      (a.x * b.z + a.z * b.x) / 2,
                                      (a.y * b.z + a.z * b.y) / 2};
            visit(pair, a, virial);
        }
    }
};

class Inference {
    static constexpr int GROUP_NODES = 48;  // small groups keep their tape in cache
    const Model& model;
    const eform_crystals& crystals;
    const eform_results& results;
    std::vector<int64_t> first_atom;

    // Node i is atom `atom_of[i]`.
    void add_forces(const Worker& worker, const std::vector<int64_t>& atom_of, int begin) const {
        constexpr int ENTRY[9] = {0, 3, 4, 3, 1, 5, 4, 5, 2};
        Point* forces = (Point*)results.forces;
        const Graph& graph = worker.pass.graph;
        std::vector<std::array<double, 6>> sums(graph.crystals());
        worker.each_pair(
            1.0 / model.members.size(), [&](const Pair& pair, Point by_pair, const double* virial) {
                Point &on_receiver = forces[atom_of[pair.receiver]],
                      &on_sender = forces[atom_of[pair.sender]];
                if (pair.receiver != pair.sender)
                    on_receiver = on_receiver + by_pair, on_sender = on_sender - by_pair;
                UNROLLED_FOR (int n = 0; n < 6; n++)
                    sums[graph.crystal[pair.receiver]][n] += virial[n];
            });
        for (int64_t crystal = 0; crystal < graph.crystals(); crystal++)
            for (int n = 0; n < 9; n++)
                results.virials[9 * (begin + crystal) + n] += sums[crystal][ENTRY[n]];
    }

    void evaluate_group(int begin, int end, Team& team, Worker& worker) const {
        Pass& pass = worker.pass;
        std::vector<int64_t> atom_of;
        pass.graph.clear(), worker.search.pairs.clear();
        for (int crystal = begin; crystal < end; crystal++) {
            int64_t atom = first_atom[crystal];
            results.refused[crystal] =
                !model.knows(crystals.numbers + atom, crystals.sizes[crystal]) ||
                !worker.search.add_crystal(crystals, crystal, atom, model.description.radius, team,
                                           pass.graph);
            pass.graph.end_crystal();
            while (int(atom_of.size()) < pass.graph.nodes()) atom_of.push_back(atom++);
        }
        const int64_t members = model.members.size(), width = model.description.network.width;
        const bool forces = results.forces;
        for (int member = 0; member < members; member++) {
            pass.evaluate(model.members[member], forces ? Purpose::FORCES : Purpose::ENERGY, forces,
                          team, worker.temporary);
            for (int node = 0; node < pass.graph.nodes(); node++)
                results.energies[atom_of[node]] += pass.energies[node] / members;
            for (int crystal = begin; crystal < end && results.features; crystal++)
                std::copy_n(pass.mean_features[crystal - begin], width,
                            results.features + (crystal * members + member) * width);
            if (forces) add_forces(worker, atom_of, begin);
        }
    }

public:
    Inference(const Model& model, const eform_crystals& crystals, const eform_results& results)
        : model(model), crystals(crystals), results(results), first_atom(crystals.count + 1) {
        std::partial_sum(crystals.sizes, crystals.sizes + crystals.count, first_atom.begin() + 1);
    }

    void run(std::vector<Worker>& workers, int threads, const int32_t* stop) const {
        const int64_t atoms = first_atom.back();
        for (int64_t atom = 0; atom < atoms; atom++)
            results.energies[atom] = model.reference_energy(crystals.numbers[atom]);
        if (results.forces) {
            std::fill_n(results.forces, 3 * atoms, 0.0);
            std::fill_n(results.virials, 9 * int64_t(crystals.count), 0.0);
        }
        Team team(std::clamp<int64_t>(atoms / NODES_FOR_A_THREAD, 1, threads), stop);
        if (int(workers.size()) < team.size()) workers.resize(team.size());

        const std::vector<int> bounds = group_crystals(crystals.sizes, crystals.count, GROUP_NODES);
        std::vector<int> small;
        for (size_t group = 0; group + 1 < bounds.size(); group++) {
            const int64_t size = first_atom[bounds[group + 1]] - first_atom[bounds[group]];
            if (size > 8 * CHUNK_NODES || 2 * size * team.size() > atoms)
                evaluate_group(bounds[group], bounds[group + 1], team, workers[0]);
            else
                small.push_back(group);
        }
        team.run(small.size(), [&](int index, int member) {
            Team alone;
            evaluate_group(bounds[small[index]], bounds[small[index] + 1], alone, workers[member]);
        });
    }
};

}  // namespace eform::TARGET
