// From crystals to energies, forces and virials. No result depends on the batch or on the threads.
#pragma once
#include "neighbors.h"
#include "pass.h"

// Arrays over all atoms or all crystals. The forces and virials are null, or start at zero.
struct Results {
    uint8_t* refused;
    double *energies, *features;
    Point* forces;
    double (*virials)[3][3];
};

class Inference {
    // Small groups keep their tape in cache. Threads share a cell only if each gets enough of it.
    static constexpr int GROUP_NODES = 48, NODES_FOR_A_THREAD = 8;
    struct Worker {
        Pass pass;
        Arena temporary;
    };
    std::vector<Worker> workers;

    // The chain rule of `forces_and_virial` in Python. Node i is atom `atom_of[i]`.
    static void add_forces(const Pass& pass, const std::vector<Pair>& pairs,
                           const std::vector<int64_t>& atom_of, Point* forces,
                           double (*virials)[3][3]) {
        int edge = 0;
        for (const Pair& pair : pairs) {
            const Point vector{pair.vector[0], pair.vector[1], pair.vector[2]};
            const double through_radius =
                pass.slopes.by_radius.at(pair.receiver) * pair.radius_slope;
            Point by_pair = vector * (through_radius / vector.length());
            if (pair.is_edge) {
                const float* by_vector = pass.slopes.by_vector[edge++];
                by_pair = by_pair + Point{by_vector[0], by_vector[1], by_vector[2]};
            }
            Point &on_receiver = forces[atom_of[pair.receiver]],
                  &on_sender = forces[atom_of[pair.sender]];
            if (pair.receiver != pair.sender)
                on_receiver = on_receiver + by_pair, on_sender = on_sender - by_pair;
            const double a[3] = {by_pair.x, by_pair.y, by_pair.z},
                         b[3] = {vector.x, vector.y, vector.z};
            auto& virial = virials[pass.graph.crystal[pair.receiver]];
            for (int i = 0; i < 3; i++)
                for (int j = 0; j <= i; j++)
                    virial[j][i] = virial[i][j] += (a[i] * b[j] + a[j] * b[i]) / 2;
        }
    }

    void evaluate_group(const Crystals& crystals, int begin, int end, const int64_t* first_atom,
                        Team& team, Worker& worker, const Results& results) const {
        Pass& pass = worker.pass;
        std::vector<Pair> pairs;
        std::vector<int64_t> atom_of;
        pass.graph = {};
        for (int crystal = begin; crystal < end; crystal++) {
            int64_t atom = first_atom[crystal];
            results.refused[crystal] =
                !add_crystal(crystals, crystal, atom, settings, team, pass.graph, pairs);
            while (int(atom_of.size()) < pass.graph.nodes()) atom_of.push_back(atom++);
        }
        const bool forces = results.forces;
        pass.evaluate(weights, forces ? Purpose::FORCES : Purpose::ENERGY, forces, team,
                      worker.temporary);
        for (int node = 0; node < pass.graph.nodes(); node++)
            results.energies[atom_of[node]] = pass.energies[node];
        const int64_t width = weights.shape.unpadded_width;
        for (int crystal = begin; crystal < end; crystal++)
            std::copy_n(pass.mean_features[crystal - begin], width,
                        results.features + crystal * width);
        if (forces) add_forces(pass, pairs, atom_of, results.forces, results.virials + begin);
    }

public:
    Weights weights;
    GraphSettings settings;

    void evaluate(const Crystals& crystals, int threads, const Results& results) {
        std::vector<int64_t> first_atom(crystals.count + 1);
        std::partial_sum(crystals.sizes, crystals.sizes + crystals.count, first_atom.begin() + 1);
        const int64_t atoms = first_atom.back();
        Team team(std::clamp<int64_t>(atoms / NODES_FOR_A_THREAD, 1, threads));
        if (int(workers.size()) < team.size()) workers.resize(team.size());

        const std::vector<int> bounds = group_crystals(crystals.sizes, crystals.count, GROUP_NODES);
        std::vector<int> small;
        for (size_t group = 0; group + 1 < bounds.size(); group++) {
            const int64_t size = first_atom[bounds[group + 1]] - first_atom[bounds[group]];
            if (size > 8 * CHUNK_NODES || 2 * size * team.size() > atoms)
                evaluate_group(crystals, bounds[group], bounds[group + 1], first_atom.data(), team,
                               workers[0], results);
            else
                small.push_back(group);
        }
        team.run(small.size(), [&](int index, int member) {
            Team alone;
            evaluate_group(crystals, bounds[small[index]], bounds[small[index] + 1],
                           first_atom.data(), alone, workers[member], results);
        });
    }
};
