// A product keeps the processor busy and the memory idle, so it fetches what the next tile reads.
#pragma once
#include "rows.h"

namespace eform::TARGET {

class Lookahead {
    static constexpr int MOST = 12, LINE = 64, STEP = 24 * LINE;
    struct Span {
        uintptr_t next, end;
    } spans[MOST];
    int count = 0, current = 0;

public:
    // The rows need not exist.
    void add(Rows array, int64_t first, int rows) {
        const uintptr_t start = uintptr_t(array.data) + 4 * first * array.stride;
        if (array) spans[count++] = {start, start + 4 * rows * array.stride};
    }
    template <bool VALUES_KNOWN>
    void add(TwoPlanes<VALUES_KNOWN>, int64_t, int) {}

    INLINE void step() {
        if (current == count) return;
        Span& span = spans[current];
        UNROLLED_FOR (int n = 0; n < STEP; n += LINE)
            __builtin_prefetch((void*)(span.next + n), 0, 2);
        current += (span.next += STEP) >= span.end;
    }
};

}  // namespace eform::TARGET
