// One process's part of a structure, with the neighbour list of the program that split it.
#pragma once
#include "inference.h"

namespace eform::TARGET {

// `Bins::search`, over a given list.
struct ListedNeighbors {
    const eform_domain& domain;

    template <class Visit>
    bool search(int atom, double cutoff, Visit visit) const {
        const Point *positions = (const Point*)domain.positions, origin = positions[atom];
        const int32_t* others = domain.neighbors[atom];
        for (int n = 0; n < domain.neighbor_counts[atom]; n++) {
            const int other = others[n] & domain.index_mask;
            const Point vector = positions[other] - origin;
            const double squared = vector.dot(vector);
            if (squared < cutoff * cutoff && !visit(other, vector, squared)) return false;
        }
        return true;
    }
};

inline void build_domain_graph(const Model& model, const eform_domain& domain, Team& team,
                               Worker& worker) {
    constexpr double FIRST_CUTOFF = 5.0;  // Å; the search widens it where it must
    const eform_radius& settings = model.description.radius;
    Graph& graph = worker.pass.graph;
    graph.clear(), worker.search.pairs.clear();
    require(model.knows(domain.numbers, domain.owned + domain.ghosts),
            "the model never saw one of the elements in training");
    require(worker.search.add_atoms(ListedNeighbors{domain}, domain.numbers, domain.owned,
                                    FIRST_CUTOFF, settings, team, graph),
            "atoms overlap: two are within 0.1 angstrom of each other, or many are on a heap");
    graph.end_crystal();
    graph.numbers.assign(domain.numbers, domain.numbers + domain.owned + domain.ghosts);
    // R + w is never past the sum of the settings, though its rounding to a float may be.
    if (domain.reach >= settings.max_radius + settings.shell_width) return;
    for (const float radius : graph.radius)
        require(radius + settings.shell_width <= domain.reach,
                "an atom's neighbours reach past the cutoff: use a longer one");
}

inline void evaluate_domain(const Model& model, const eform_domain& domain, int threads,
                            Worker& worker, const eform_domain_results& results) {
    require(!model.description.network.cell_mean,
            "the model takes a mean over the whole cell, so its atoms cannot be split");
    Team team(std::clamp(domain.owned / NODES_FOR_A_THREAD, 1, threads));
    build_domain_graph(model, domain, team, worker);

    const int64_t atoms = domain.owned + domain.ghosts;
    Point* forces = (Point*)results.forces;
    for (int atom = 0; atom < domain.owned; atom++)
        results.energies[atom] = model.reference_energy(domain.numbers[atom]);
    std::fill_n(forces, atoms, Point{});
    if (results.atom_virials) std::fill_n(results.atom_virials, 6 * atoms, 0.0);
    const double share = 1.0 / model.members.size();
    double total[6] = {};
    for (const Weights& weights : model.members) {
        worker.pass.evaluate(weights, Purpose::FORCES, true, team, worker.temporary, &domain);
        for (int node = 0; node < domain.owned; node++)
            results.energies[node] += share * worker.pass.energies[node];
        worker.each_pair(share, [&](const Pair& pair, Point by_pair, const double* virial) {
            forces[pair.receiver] = forces[pair.receiver] + by_pair;
            forces[pair.sender] = forces[pair.sender] - by_pair;
            UNROLLED_FOR (int n = 0; n < 6; n++) total[n] += virial[n];
            if (!results.atom_virials) return;
            for (const int64_t atom : {pair.receiver, pair.sender})
                UNROLLED_FOR (int n = 0; n < 6; n++)
                    results.atom_virials[6 * atom + n] += virial[n] / 2;
        });
    }
    std::copy_n(total, 6, results.virial);
}

}  // namespace eform::TARGET
