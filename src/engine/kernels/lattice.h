// The search for atoms near an atom, through any number of periodic images.
#pragma once
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

namespace eform::TARGET {

struct Point {
    double x, y, z;

    Point operator+(Point b) const { return {x + b.x, y + b.y, z + b.z}; }
    Point operator-(Point b) const { return {x - b.x, y - b.y, z - b.z}; }
    Point operator*(double b) const { return {x * b, y * b, z * b}; }
    double dot(Point b) const { return x * b.x + y * b.y + z * b.z; }
    Point cross(Point b) const { return {y * b.z - z * b.y, z * b.x - x * b.z, x * b.y - y * b.x}; }
    double length() const { return std::sqrt(dot(*this)); }
};

// The same lattice with short, nearly orthogonal vectors. Open axes come last, as unit normals.
struct Lattice {
    Point axes[3] = {}, reciprocal[3];
    int periodic = 0;
    double volume;

    Lattice(const Point* cell, const uint8_t* is_periodic) {
        for (int axis = 0; axis < 3; axis++)
            if (is_periodic[axis]) axes[periodic++] = cell[axis];
        for (int round = 0; round < 1000 && shorten(); round++) {
        }
        if (periodic < 1) axes[0] = {1, 0, 0};
        if (periodic < 2) {
            const bool along_x = std::abs(axes[0].x) > 0.7 * axes[0].length();
            axes[1] = axes[0].cross(along_x ? Point{0, 1, 0} : Point{1, 0, 0});
        }
        if (periodic < 3) axes[2] = axes[0].cross(axes[1]);
        for (int axis = periodic; axis < 3; axis++)
            axes[axis] = axes[axis] * (1 / axes[axis].length());
        const double determinant = axes[0].dot(axes[1].cross(axes[2]));
        volume = std::abs(determinant);
        for (int axis = 0; axis < 3; axis++)
            reciprocal[axis] = axes[(axis + 1) % 3].cross(axes[(axis + 2) % 3]) * (1 / determinant);
    }

private:
    bool shorten() {
        bool changed = false;
        auto take_if_shorter = [&](Point& axis, Point other) {
            if (other.dot(other) < 0.999 * axis.dot(axis)) axis = other, changed = true;
        };
        for (int i = 0; i < periodic; i++) {
            for (int j = 0; j < periodic; j++) {
                const double steps = std::round(axes[i].dot(axes[j]) / axes[j].dot(axes[j]));
                if (i != j) take_if_shorter(axes[i], axes[i] - axes[j] * steps);
            }
            if (periodic < 3) continue;
            // Three vectors can be nearly in one plane though no pair of them can be shortened.
            const Point a = axes[(i + 1) % 3], b = axes[(i + 2) % 3], normal = a.cross(b);
            const double along_a = std::round(axes[i].cross(b).dot(normal) / normal.dot(normal));
            const double along_b = std::round(a.cross(axes[i]).dot(normal) / normal.dot(normal));
            take_if_shorter(axes[i], axes[i] - a * along_a - b * along_b);
        }
        return changed;
    }
};

// Atoms sorted into bins. The bins are hashed, so empty space costs nothing.
class Bins {
    static constexpr double WIDTH = 3.0;  // Å
    using Index = std::array<int64_t, 3>;
    struct Member {
        Point position;
        Index bin;
        int32_t atom;
    };
    const Lattice& lattice;
    int64_t counts[3];
    Point to_bins[3];
    std::vector<Point> wrapped;
    std::vector<Member> members;
    std::vector<int32_t> bucket_start;
    int bucket_bits = 1;

    size_t bucket(const Index& bin) const {
        const uint64_t mixed = uint64_t(bin[0]) * 0x9E3779B97F4A7C15 +
                               uint64_t(bin[1]) * 0xC2B2AE3D27D4EB4F +
                               uint64_t(bin[2]) * 0x165667B19E3779F9;
        return mixed >> (64 - bucket_bits);
    }

    // A bin's index within the cell along one axis, and the lattice vector to that image of it.
    std::pair<int64_t, Point> fold(int axis, int64_t index) const {
        if (axis >= lattice.periodic) return {index, {}};
        const double image = std::floor((index + 0.5) / counts[axis]);
        return {index - int64_t(image) * counts[axis], lattice.axes[axis] * image};
    }

public:
    Bins(const Lattice& lattice, const Point* positions, int atoms) : lattice(lattice) {
        for (int axis = 0; axis < 3; axis++) {
            const bool repeats = axis < lattice.periodic;
            counts[axis] = std::max(1.0, std::round(1 / lattice.reciprocal[axis].length() / WIDTH));
            to_bins[axis] = lattice.reciprocal[axis] * (repeats ? counts[axis] : 1 / WIDTH);
        }
        while (1 << bucket_bits < 2 * atoms) bucket_bits++;
        bucket_start.assign((1 << bucket_bits) + 1, 0);
        std::vector<Member> unsorted(atoms);
        for (int atom = 0; atom < atoms; atom++) {
            Member& member = unsorted[atom] = {positions[atom], {}, atom};
            for (int axis = 0; axis < 3; axis++) {
                const auto [bin, shift] =
                    fold(axis, std::floor(positions[atom].dot(to_bins[axis])));
                member.bin[axis] = bin, member.position = member.position - shift;
            }
            wrapped.push_back(member.position), bucket_start[bucket(member.bin)]++;
        }
        std::partial_sum(bucket_start.begin(), bucket_start.end(), bucket_start.begin());
        members.resize(atoms);
        for (const Member& member : unsorted) members[--bucket_start[bucket(member.bin)]] = member;
    }

    // Calls visit(other, vector, squared distance) within `cutoff`, until it returns false.
    template <class Visit>
    bool search(int atom, double cutoff, Visit visit) const {
        Index low, high;
        for (int axis = 0; axis < 3; axis++) {
            const double middle = wrapped[atom].dot(to_bins[axis]);
            const double reach = cutoff * to_bins[axis].length();
            low[axis] = std::floor(middle - reach), high[axis] = std::floor(middle + reach);
        }
        for (int64_t i = low[0]; i <= high[0]; i++) {
            const auto [bin_i, shift_i] = fold(0, i);
            for (int64_t j = low[1]; j <= high[1]; j++) {
                const auto [bin_j, shift_j] = fold(1, j);
                for (int64_t k = low[2]; k <= high[2]; k++) {
                    const auto [bin_k, shift_k] = fold(2, k);
                    const Point shift = shift_i + shift_j + shift_k, origin = wrapped[atom] - shift;
                    const size_t found = bucket({bin_i, bin_j, bin_k});
                    for (int n = bucket_start[found]; n < bucket_start[found + 1]; n++) {
                        const Member& other = members[n];
                        const Point vector = other.position - origin;
                        const double squared = vector.dot(vector);
                        if (squared >= cutoff * cutoff) continue;
                        if (other.bin[0] != bin_i || other.bin[1] != bin_j || other.bin[2] != bin_k)
                            continue;
                        if (other.atom == atom && shift.dot(shift) == 0) continue;
                        if (!visit(other.atom, vector, squared)) return false;
                    }
                }
            }
        }
        return true;
    }
};

}  // namespace eform::TARGET
