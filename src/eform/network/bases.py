"""Fixed functions of the geometry and of the element."""

import math

import torch
from torch import Tensor

from eform.structure.record import MAX_ATOMIC_NUMBER

RADIAL_SIZE = 32
NOBLE_GASES = (0, 2, 10, 18, 36, 54, 86, 118)
PERIODS, COLUMNS = 7, 32


def gaussians(length: Tensor, width: float) -> Tensor:
    """Gaussians in the logarithm of a length [...] from 0.7 to 8 Å: [..., RADIAL_SIZE]."""
    centres = torch.linspace(
        math.log(0.7), math.log(8.0), RADIAL_SIZE, dtype=length.dtype, device=length.device
    )
    exponent = ((length.log().unsqueeze(-1) - centres) / width).square()
    # Denormal tails would slow every product that follows.
    return torch.exp(-0.5 * exponent.clamp(max=60.0))


def envelope(distance: Tensor, radius: Tensor) -> Tensor:
    """1 within three quarters of the radius, falling smoothly to 0 at the radius."""
    depth = (4 * (1 - distance / radius)).clamp(0, 1)
    return depth**3 * (10 + depth * (6 * depth - 15))


def angle_kernel(direction: Tensor, fade: Tensor, degree: int) -> Tensor:
    """P_l(cos θ_jk) times edge k's envelope, for l = 1..degree: [N, K·degree, K].

    By the addition theorem, one product with this equals summing spherical harmonics over an
    atom's edges and contracting them with each edge's own.
    """
    x, y, z = (axis.unsqueeze(2) * axis.unsqueeze(1) for axis in direction.unbind(-1))
    cosine = x + y + z
    legendre = [torch.ones_like(cosine), cosine]
    for n in range(1, degree):
        legendre.append(((2 * n + 1) * cosine * legendre[n] - n * legendre[n - 1]) / (n + 1))
    return torch.cat([term * fade.unsqueeze(1) for term in legendre[1:]], dim=2).reshape(
        fade.shape[0], -1, fade.shape[1]
    )


def periodic_table() -> Tensor:
    """Each element's period and column of the 32-column table, one-hot: [119, 39]."""
    table = torch.zeros(MAX_ATOMIC_NUMBER + 1, PERIODS + COLUMNS)
    for period in range(PERIODS):
        first, last = NOBLE_GASES[period] + 1, NOBLE_GASES[period + 1]
        for number in range(first, last + 1):
            s_block = number - first < 2 and number != 2
            column = number - first if s_block else COLUMNS - 1 - (last - number)
            table[number, [period, PERIODS + column]] = 1
    return table
