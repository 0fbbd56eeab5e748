// Each atom's smooth radius and its pairs. `crystal/neighbors.py` has the equation.
#pragma once
#include "graph.h"
#include "lattice.h"
#include "team.h"

constexpr double MIN_DISTANCE = 0.1, MAX_LENGTH = 1e6;  // Å, as in `crystal/checks.py`
// Far more than `check_geometry` lets through. It keeps a search short whatever the caller does.
constexpr size_t MAX_CANDIDATES = 100'000;

struct GraphSettings {
    int32_t neighbors;
    double shell_width, max_radius;
};

// Crystals end to end: crystal c has `sizes[c]` atoms.
struct Crystals {
    int32_t count;
    const int64_t *sizes, *numbers;
    const Point *positions, *cells;
    const uint8_t* periodic;
};

// A pair within R + w. It acts through its edge, if it has one, and through its receiver's radius.
struct Pair {
    int32_t receiver, sender;
    Vector3 vector;
    float radius_slope;  // dR/dr
    bool is_edge;
};

class PairFinder {
    struct Candidate {
        int32_t atom;
        Point vector;
    };
    const GraphSettings& settings;
    const Bins& bins;
    std::vector<Candidate> candidates;
    std::vector<double> distances, nearest, slopes;

    // The distance to neighbour K + 1, which R cannot pass; 0 if the geometry is refused.
    double find_candidates(int atom, double cutoff) {
        const double farthest = settings.max_radius + settings.shell_width;
        for (;;) {
            cutoff = std::min(cutoff, farthest);
            candidates.clear(), distances.clear();
            const bool sound =
                bins.search(atom, cutoff, [&](int other, Point vector, double squared) {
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
    PairFinder(const GraphSettings& settings, const Bins& bins) : settings(settings), bins(bins) {}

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
            const Vector3 vector{float(to.x), float(to.y), float(to.z)};
            pairs.push_back({atom, other, vector, float(slopes[n]), is_edge});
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

// Adds one crystal, whose first atom is `first` of all. A refused one gets no nodes, and gives
// false.
inline bool add_crystal(const Crystals& crystals, int crystal, int64_t first,
                        const GraphSettings& settings, Team& team, Graph& graph,
                        std::vector<Pair>& pairs) {
    constexpr int CHUNK = 128;
    const int atoms = crystals.sizes[crystal], base = graph.nodes();
    const Lattice lattice(crystals.cells + 3 * crystal, crystals.periodic + 3 * crystal);
    if (!is_sound(lattice, crystals.numbers + first, crystals.positions + first, atoms))
        return graph.end_crystal(), false;
    const Bins bins(lattice, crystals.positions + first, atoms);
    const double room = std::min(lattice.periodic == 3 ? lattice.volume / atoms : 20.0, 60.0);
    const double cutoff =
        1.1 * std::cbrt((settings.neighbors + 1) * room / 4.19) + settings.shell_width;

    std::vector<std::vector<Pair>> found((atoms + CHUNK - 1) / CHUNK);
    std::vector<float> radii(atoms);
    std::atomic<bool> refused{false};
    team.run(found.size(), [&](int chunk, int) {
        PairFinder finder(settings, bins);
        for (int atom = chunk * CHUNK; atom < std::min(atoms, (chunk + 1) * CHUNK) && !refused;
             atom++)
            if (!(radii[atom] = finder.find(atom, cutoff, found[chunk]))) refused = true;
    });
    for (int atom = 0, next = 0; atom < atoms && !refused; atom++) {
        const std::vector<Pair>& own = found[atom / CHUNK];
        for (next = atom % CHUNK ? next : 0; next < int(own.size()) && own[next].receiver == atom;
             next++) {
            Pair& pair = pairs.emplace_back(own[next]);
            pair.receiver += base, pair.sender += base;
            if (pair.is_edge) graph.add_edge(pair.sender, pair.vector);
        }
        graph.end_node(crystals.numbers[first + atom], 1.0 / atoms, radii[atom]);
    }
    graph.end_crystal();
    return !refused;
}
