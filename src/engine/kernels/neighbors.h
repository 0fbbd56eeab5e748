// Each atom's smooth radius and its pairs. `structure/neighbors.py` has the equation.
#pragma once
#include "eform.h"
#include "graph.h"
#include "lattice.h"
#include "team.h"

namespace eform::TARGET {

constexpr double MIN_DISTANCE = 0.1, MAX_LENGTH = 1e6;  // Å, as in `structure/checks.py`
// Far more than `check_geometry` lets through. It keeps a search short whatever the caller does.
constexpr size_t MAX_CANDIDATES = 100'000;

using Pair = eform_pair;

// `Near` is `Bins`, or has its `search`.
template <class Near>
class PairFinder {
    struct Candidate {
        int32_t atom;
        Point vector;
    };
    const eform_radius& settings;
    const Near& near;
    std::vector<Candidate> candidates;
    std::vector<double> distances, nearest, slopes;

    // The distance to neighbour K + 1, which R cannot pass; 0 if the geometry is refused.
    double find_candidates(int atom, double cutoff) {
        const double farthest = settings.max_radius + settings.shell_width;
        for (;;) {
            cutoff = std::min(cutoff, farthest);
            candidates.clear(), distances.clear();
            const bool sound =
                near.search(atom, cutoff, [&](int other, Point vector, double squared) {
                    candidates.push_back({other, vector}), distances.push_back(std::sqrt(squared));
                    return distances.back() >= MIN_DISTANCE && distances.size() < MAX_CANDIDATES;
                });
            if (!sound) return 0;
            double bound = settings.max_radius;
            const bool enough = int(distances.size()) > settings.neighbors;
            if (enough) {
                nearest = distances;
                std::nth_element(nearest.begin(), nearest.begin() + settings.neighbors,
                                 nearest.end());
                bound = std::min(bound, nearest[settings.neighbors]);
            }
            if (cutoff == farthest || bound + settings.shell_width <= cutoff) return bound;
            cutoff = enough ? bound + settings.shell_width + 1e-6 : cutoff + 1.5;
        }
    }

    // Leaves dR/dr of each candidate in `slopes`. Atoms on a heap have no radius, and get 0.
    double solve_radius(double high) {
        const double count = settings.neighbors + 1, per_width = 1 / settings.shell_width;
        double low = 0, radius = std::max(high - settings.shell_width / 2, high / 2), step = high;
        slopes.resize(distances.size());
        for (int round = 0; round < 200; round++) {
            const double filled = std::pow(radius / settings.max_radius, 2);
            double excess = count * (filled * filled - 1),
                   slope = 4 * count * filled * filled / radius;
            for (size_t n = 0; n < distances.size(); n++) {
                const double depth =
                    std::min(std::max((distances[n] - radius) * per_width, 0.0), 1.0);
                excess += 1 - depth * depth * depth * (10 + depth * (6 * depth - 15));
                slope += slopes[n] = 30 * per_width * depth * depth * (1 - depth) * (1 - depth);
            }
            const double newton = radius - excess / slope;
            if (std::abs(newton - radius) < 1e-9) {
                for (double& share : slopes) share /= slope;
                return radius;
            }
            (excess < 0 ? low : high) = radius;
            // Newton's method can cycle on a staircase, so bisect unless its steps are shrinking.
            const bool trusted =
                low <= newton && newton <= high && std::abs(newton - radius) < step / 2;
            const double moved = trusted ? newton : (low + high) / 2;
            step = std::abs(moved - radius), radius = moved;
        }
        return 0;
    }

public:
    PairFinder(const eform_radius& settings, const Near& near) : settings(settings), near(near) {}

    // Appends the atom's pairs, and returns its radius; 0 if the geometry is refused.
    double find(int atom, double first_cutoff, std::vector<Pair>& pairs) {
        const double bound = find_candidates(atom, first_cutoff);
        if (!bound) return 0;
        const double radius = solve_radius(bound);
        int edges = 0;
        for (size_t n = 0; n < distances.size(); n++) {
            if (distances[n] >= radius + settings.shell_width) continue;
            const auto [other, to] = candidates[n];
            const bool is_edge = distances[n] < radius && edges++ < settings.neighbors;
            pairs.push_back(
                {atom, other, {float(to.x), float(to.y), float(to.z)}, float(slopes[n]), is_edge});
        }
        return radius;
    }
};

inline bool is_sound(const Lattice& lattice, const int64_t* numbers, const Point* positions,
                     int atoms) {
    // A reduced cell this thin has an atom on top of its own image.
    for (int axis = 0; axis < 3; axis++)
        if (!(lattice.reciprocal[axis].length() < 4 / MIN_DISTANCE)) return false;
    for (const Point& axis : lattice.axes)
        if (!(axis.length() < 2 * MAX_LENGTH)) return false;
    for (int atom = 0; atom < atoms; atom++)
        if (!(positions[atom].length() < 2 * MAX_LENGTH) || numbers[atom] < 1 ||
            numbers[atom] > 118)
            return false;
    return atoms > 0;
}

// Adds nodes to a graph, and their pairs to `pairs`. Refused atoms add nothing, and give false.
class Search {
    static constexpr int CHUNK = 16;  // atoms; so few that threads can share a small cell
    std::vector<std::vector<Pair>> found;
    std::vector<float> radii;

public:
    std::vector<Pair> pairs;

    template <class Near, class Number>
    bool add_atoms(const Near& near, const Number* numbers, int atoms, double first_cutoff,
                   const eform_radius& settings, Team& team, Graph& graph) {
        found.resize((atoms + CHUNK - 1) / CHUNK), radii.resize(atoms);
        std::atomic<bool> refused{false};
        team.run(found.size(), [&](int chunk, int) {
            PairFinder<Near> finder(settings, near);
            std::vector<Pair> own = std::move(found[chunk]);  // neighbours share a cache line
            own.clear();
            for (int atom = chunk * CHUNK; atom < std::min(atoms, (chunk + 1) * CHUNK) && !refused;
                 atom++)
                if (!(radii[atom] = finder.find(atom, first_cutoff, own))) refused = true;
            found[chunk] = std::move(own);
        });
        const int base = graph.nodes();
        for (int atom = 0, next = 0; atom < atoms && !refused; atom++) {
            const std::vector<Pair>& own = found[atom / CHUNK];
            for (next = atom % CHUNK ? next : 0;
                 next < int(own.size()) && own[next].receiver == atom; next++) {
                Pair& pair = pairs.emplace_back(own[next]);
                pair.receiver += base, pair.sender += base;
                const auto [x, y, z] = own[next].vector;
                if (pair.is_edge) graph.add_edge(pair.sender, {x, y, z});
            }
            graph.end_node(numbers[atom], 1.0 / atoms, radii[atom]);
        }
        return !refused;
    }

    // The crystal's first atom is `first` of all.
    bool add_crystal(const eform_crystals& crystals, int64_t crystal, int64_t first,
                     const eform_radius& settings, Team& team, Graph& graph) {
        const int atoms = crystals.sizes[crystal];
        const Point* positions = (const Point*)crystals.positions + first;
        const Lattice lattice((const Point*)crystals.cells + 3 * crystal,
                              crystals.periodic + 3 * crystal);
        if (!is_sound(lattice, crystals.numbers + first, positions, atoms)) return false;
        const double room = std::min(lattice.periodic == 3 ? lattice.volume / atoms : 20.0, 60.0);
        const double cutoff =
            1.1 * std::cbrt((settings.neighbors + 1) * room / 4.19) + settings.shell_width;
        return add_atoms(Bins(lattice, positions, atoms), crystals.numbers + first, atoms, cutoff,
                         settings, team, graph);
    }
};

}  // namespace eform::TARGET
