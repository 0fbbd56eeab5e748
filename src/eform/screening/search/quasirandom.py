"""A special quasirandom cell, after Zunger et al., Phys. Rev. Lett. 65, 353 (1990)."""

import numpy as np

SHELLS, STEPS = 6, 4000


def anneal(
    numbers: np.ndarray, kinds: np.ndarray, distances: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Exchange atoms on sites of one kind, until near pairs are as in a random mixture."""
    species = np.unique(numbers)
    expected = np.zeros((len(numbers), len(species)))
    for kind in np.unique(kinds):
        expected[kinds == kind] = (numbers[kinds == kind, None] == species).mean(axis=0)
    mixed = np.flatnonzero(expected.max(axis=1) < 1)
    distances = distances[np.ix_(mixed, mixed)].round(2)
    shells = distances == np.unique(distances)[1 : SHELLS + 1, None, None]
    shells = shells / (shells.sum(axis=(1, 2), keepdims=True) * distances.clip(1) ** 2)
    target = expected[mixed].T @ shells @ expected[mixed]

    def error(numbers: np.ndarray) -> float:
        filled = numbers[mixed, None] == species
        return float(np.abs(filled.T @ shells @ filled - target).sum())

    now = error(numbers)
    for heat in now * np.geomspace(0.3, 1e-3, STEPS):
        first = rng.choice(mixed)
        unlike = np.flatnonzero((kinds == kinds[first]) & (numbers != numbers[first]))
        trial, second = numbers.copy(), rng.choice(unlike)
        trial[[first, second]] = numbers[[second, first]]
        if (then := error(trial)) <= now + heat * rng.exponential():
            numbers, now = trial, then
    return numbers
