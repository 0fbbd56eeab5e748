"""Clebsch-Gordan coefficients of real spherical harmonics, with e3nn's signs and order."""

from functools import cache
from itertools import product
from math import factorial, prod, sqrt

import numpy as np


@cache
def coupling(l1: int, l2: int, l3: int) -> np.ndarray:
    """Coefficients [m1, m2, m3] that couple degrees l1 and l2 to l3, keeping unit variance."""
    table = np.zeros((2 * l1 + 1, 2 * l2 + 1, 2 * l3 + 1))
    for m1, m2 in product(range(-l1, l1 + 1), range(-l2, l2 + 1)):
        if abs(m1 + m2) <= l3:
            table[l1 + m1, l2 + m2, l3 + m1 + m2] = racah(l1, m1, l2, m2, l3)
    bases = real_basis(l1), real_basis(l2), real_basis(l3).conj()
    return np.einsum("abc,ai,bj,ck->ijk", table, *bases, optimize=True).real.round(14)


def racah(l1: int, m1: int, l2: int, m2: int, l3: int) -> float:
    """<l1 m1 l2 m2 | l3 m1+m2>, by Racah's formula."""
    m3 = m1 + m2
    triangle = [l1 + l2 - l3, l1 - l2 + l3, l2 + l3 - l1]
    projections = [l1 + m1, l1 - m1, l2 + m2, l2 - m2, l3 + m3, l3 - m3]
    square = (2 * l3 + 1) * prod(map(factorial, triangle + projections))
    series = 0.0
    for k in range(l1 + l2 - l3 + 1):
        terms = [k, l1 + l2 - l3 - k, l1 - m1 - k, l2 + m2 - k, l3 - l2 + m1 + k, l3 - l1 - m2 + k]
        if min(terms) >= 0:
            series += (-1) ** k / prod(map(factorial, terms))
    return series * sqrt(square / factorial(l1 + l2 + l3 + 1))


def real_basis(degree: int) -> np.ndarray:
    """The real harmonics (columns) in the complex ones (rows), phased for real couplings."""
    basis = np.eye(2 * degree + 1, dtype=complex)
    for m in range(1, degree + 1):
        pair = [degree - m, degree + m]
        sign = (-1) ** m
        basis[np.ix_(pair, pair)] = np.array([[-1j, 1], [1j * sign, sign]]) / sqrt(2)
    return basis * (-1j) ** degree
