// A SiLU's slopes, which are all that the forces need of its input.
#pragma once
#include "pairs.h"

namespace eform::TARGET {

// A slope lies between −0.1 and 1.1, so 16 bits hold it to within 1e-5.
struct SiluSlopes {
    static constexpr float LOWEST = -0.1f, STEPS = 54'000;
    Rows rows;
    bool packed = false;

    static SiluSlopes make(Arena& arena, int count, int columns, bool packed) {
        return {arena.rows(count, packed ? columns / 2 : columns), packed};
    }
    explicit operator bool() const { return bool(rows); }
    SiluSlopes from(int64_t row) const { return {rows.from(row), packed}; }

    INLINE void set(int row, int column, Lanes slope) const {
        if (!packed) return rows.set(row, column, slope);
        const Lanes steps = (slope - LOWEST) * STEPS + ROUND;
        rows.set(row, column / 2, __builtin_convertvector((LaneBits)steps, HalfBits));
    }

    INLINE Lanes get(int row, int column) const {
        if (!packed) return rows.get(row, column);
        const LaneBits steps =
            __builtin_convertvector(rows.get<HalfBits>(row, column / 2), LaneBits);
        return ((Lanes)(steps | (LaneBits)(Lanes{} + ROUND)) - ROUND) * (1 / STEPS) + LOWEST;
    }
};

}  // namespace eform::TARGET
