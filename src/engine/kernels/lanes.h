// As many floats as the processor takes at once. The compiler's vector types serve AVX2, AVX-512
// and NEON alike.
#pragma once
#include <cstdint>
#include <cstring>

namespace eform::TARGET {

#define INLINE inline __attribute__((always_inline))
#define UNROLLED_FOR _Pragma("GCC unroll 32") for
#define PAIRED_FOR _Pragma("GCC unroll 2") for

// Tests set LANES, to run another processor's layout.
#if defined(LANES)
#elif defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

using Lanes = float __attribute__((vector_size(4 * LANES)));
using LaneBits = uint32_t __attribute__((vector_size(4 * LANES)));
// Angle channels come in eights, which is half of the widest vector.
constexpr int CHANNEL_LANES = LANES < 8 ? LANES : 8;
using ChannelLanes = float __attribute__((vector_size(4 * CHANNEL_LANES)));

template <class Vector>
constexpr int lanes_of = sizeof(Vector) / sizeof(float);

template <class Vector = Lanes>
INLINE Vector load(const float* from) {
    typedef Vector Unaligned __attribute__((aligned(4), may_alias));
    return *(const Unaligned*)from;
}

template <class Vector>
INLINE void store(float* to, Vector x) {
    typedef Vector Unaligned __attribute__((aligned(4), may_alias));
    *(Unaligned*)to = x;
}

template <class Vector>
INLINE float sum_lanes(Vector x) {
    using Quad = float __attribute__((vector_size(16)));
    Quad quads[lanes_of<Vector> / 4];
    std::memcpy(quads, &x, sizeof x);
    UNROLLED_FOR (int i = 1; i < lanes_of<Vector> / 4; i++) quads[0] += quads[i];
    return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

INLINE Lanes clamp_size(Lanes x, Lanes limit) {
#if LANES == 8 && defined(__AVX__)  // g++ would compare and blend, at twice the cost
    return __builtin_ia32_maxps256(__builtin_ia32_minps256(x, limit), -limit);
#else
    x = limit < x ? limit : x;
    return x < -limit ? -limit : x;
#endif
}

constexpr float LOG2_E = 1.44269504089f;
constexpr float ROUND = 0x1.8p23f;  // adding it leaves an integer in the low bits

// 2 to the power x, to 2e-7. It stays between 2⁻⁶⁰ and 2⁶⁰, clear of denormals and infinity.
INLINE Lanes power_of_two(Lanes x) {
    x = clamp_size(x, Lanes{} + 60.f);
    const Lanes rounded = x + ROUND, rest = x - (rounded - ROUND);
    const Lanes square = rest * rest, high = 1.32647272e-3f * rest + 9.67151264e-3f;
    const Lanes middle = 5.55073374e-2f * rest + 2.40222421e-1f, low = 6.93146978e-1f * rest + 1.f;
    const Lanes power = (high * square + middle) * square + low;
    return (Lanes)((LaneBits)power + ((LaneBits)rounded << 23));
}

INLINE Lanes sigmoid(Lanes x) { return 1.f / (1.f + power_of_two(-LOG2_E * x)); }

}  // namespace eform::TARGET
