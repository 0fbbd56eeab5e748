// Muon's Newton-Schulz steps, on the Gram matrix alone.
//
// A step multiplies X by Z = a + b·G + c·G², where G = XᵀX. The next G is Z·G·Z, so X is needed
// only at both ends. All factors between them are symmetric and commute: half of each product is
// enough.
#pragma once
#include "eform.h"
#include "product.h"
#include "team.h"

namespace eform::TARGET {

class Orthogonaliser {
    static constexpr int BLOCK = 16;
    Arena arena;
    int size = 0;  // the shorter side, with zeros to whole blocks

    Rows make(int rows) { return arena.rows(rows, (size / BLOCK | 1) * BLOCK); }

    // out = leftᵀ · right, which the caller knows to be symmetric.
    void symmetric_product(Rows left, Rows right, int depth, Rows out) const {
        for (int column = 0, width; column < size; column += width) {
            width = panel_width(size - column);
            const Rows factor{right.data + column, right.stride};
            multiply<true>({left, factor, {}, {out.data + column, out.stride}, depth},
                           column + width, width);
        }
        for (int first = 0; first < size; first += BLOCK)
            for (int row = first + 1; row < size; row++)
                for (int n = first; n < std::min(first + BLOCK, row); n++)
                    out[row][n] = out[n][row];
    }

public:
    // In place. The matrix's norm is at most 1.
    void run(float* matrix, int rows, int columns, const eform_iteration& iteration) {
        const bool tall = rows > columns;
        const int longer = std::max(rows, columns), shorter = std::min(rows, columns);
        auto entry = [&](int64_t i, int64_t n) -> float& {
            return matrix[tall ? i * columns + n : n * columns + i];
        };
        size = (shorter + BLOCK - 1) / BLOCK * BLOCK;
        arena.reset();
        const Rows x = make(longer), result = make(longer);
        Rows gram = make(size), factor = make(size), whole = make(size), spare = make(size);
        for (int i = 0; i < longer; i++)
            for (int n = 0; n < size; n++) x[i][n] = n < shorter ? entry(i, n) : 0;

        symmetric_product(x, x, longer, gram);
        for (int step = 0; step < iteration.steps; step++) {
            symmetric_product(gram, gram, size, factor);
            each_vector(size, size, [&](int i, int n) {
                factor.set(i, n, iteration.b * gram.get(i, n) + iteration.c * factor.get(i, n));
            });
            for (int i = 0; i < size; i++) factor[i][i] += iteration.a;
            if (step + 1 < iteration.steps) {
                symmetric_product(factor, gram, size, spare);
                symmetric_product(spare, factor, size, gram);
            }
            if (step) symmetric_product(whole, factor, size, spare);
            std::swap(whole, step ? spare : factor);
        }
        Factor(arena, whole, size, size, false).apply(x, longer, result);
        for (int i = 0; i < longer; i++)
            for (int n = 0; n < shorter; n++) entry(i, n) = result[i][n];
    }
};

inline void orthogonalise_all(std::vector<Orthogonaliser>& workers, float* matrices, int count,
                              int rows, int columns, const eform_iteration& iteration,
                              int threads) {
    Team team(std::clamp(count, 1, threads));
    if (int(workers.size()) < team.size()) workers.resize(team.size());
    team.run(count, [&](int index, int member) {
        workers[member].run(matrices + int64_t(index) * rows * columns, rows, columns, iteration);
    });
}

}  // namespace eform::TARGET
