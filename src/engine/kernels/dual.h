// Dual numbers: a value with its derivative along one direction.
//
// The gradient of a loss on forces is the derivative of dE/dweights along the loss's gradient by
// those forces. So the passes that give dE/dweights give that too, when they run on dual numbers.
#pragma once
#include <cmath>

#include "lanes.h"

namespace eform::TARGET {

template <class Number>
struct Dual {
    Number value, tangent;
};
template <class Number>
Dual(Number, Number) -> Dual<Number>;

template <class A, class B>
INLINE auto operator+(Dual<A> a, Dual<B> b) {
    return Dual{a.value + b.value, a.tangent + b.tangent};
}
template <class A, class B>
INLINE auto operator-(Dual<A> a, Dual<B> b) {
    return Dual{a.value - b.value, a.tangent - b.tangent};
}
template <class A, class B>
INLINE auto operator*(Dual<A> a, Dual<B> b) {
    return Dual{a.value * b.value, a.tangent * b.value + a.value * b.tangent};
}
template <class A>
INLINE Dual<A> operator+(Dual<A> a, float b) {
    return {a.value + b, a.tangent};
}
template <class A>
INLINE Dual<A> operator-(float a, Dual<A> b) {
    return {a - b.value, -b.tangent};
}
template <class A>
INLINE Dual<A> operator*(Dual<A> a, float b) {
    return {a.value * b, a.tangent * b};
}
INLINE Dual<Lanes> operator*(Dual<float> a, Lanes b) { return {a.value * b, a.tangent * b}; }
template <class A, class B>
INLINE void operator+=(Dual<A>& a, Dual<B> b) {
    a = a + b;
}

template <class Vector>
INLINE Dual<float> sum_lanes(Dual<Vector> x) {
    return {sum_lanes(x.value), sum_lanes(x.tangent)};
}

INLINE Dual<Lanes> sigmoid(Dual<Lanes> x) {
    const Lanes value = sigmoid(x.value);
    return {value, value * (1.f - value) * x.tangent};
}

INLINE float inverse_root(float x) { return 1 / std::sqrt(x); }
INLINE Dual<float> inverse_root(Dual<float> x) {
    const float value = inverse_root(x.value);
    return {value, -0.5f * value / x.value * x.tangent};
}

// The part of a number that a weight's gradient sums.
template <class Number>
INLINE Number gradient_part(Number x) {
    return x;
}
template <class Number>
INLINE Number gradient_part(Dual<Number> x) {
    return x.tangent;
}

template <class Number>
struct Silu {
    Number value, slope;
};

template <class Number>
INLINE Silu<Number> silu(Number x) {
    const Number gate = sigmoid(x), value = x * gate;
    return {value, gate + value * (1.f - gate)};
}

}  // namespace eform::TARGET
