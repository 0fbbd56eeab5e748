"""Energy alignment: from a teacher's total energies to the scale of a data set's labels.

A frame's label is its parent's, plus the teacher's difference between the two. Where the
composition changes, so does the offset between label and total energy. That offset is fitted on the
parents: a reference energy for each element, and the terms of the Materials Project's corrections.
"""

from dataclasses import dataclass, replace

import numpy as np

MISMATCH = 0.15  # eV/atom between a parent's label and the teacher's
SAME_ZERO = 0.05  # eV/atom; under this median offset, the labels are on the teacher's scale
OXYGEN, FLUORINE, SULFUR = 8, 9, 16
ABOVE_SULFUR = [7, 8, 9, 17, 35, 36, 53, 54]  # in electronegativity
HUBBARD_METALS = [23, 24, 25, 26, 27, 28, 29, 42, 74]
RIDGE = 1e-6
ROBUST_STEPS, ROBUST_WIDTH = 12, 0.01  # eV/atom


@dataclass(frozen=True)
class Alignment:
    """Arrays over the parents, in eV/atom.

    A label is the teacher's energy plus the parent's `offset`, which is NaN for a mismatched
    parent. `residual` is the part of it that the fitted `terms` miss.
    """

    shares: np.ndarray
    offset: np.ndarray
    residual: np.ndarray
    terms: np.ndarray
    covariance: np.ndarray

    @classmethod
    def fit(cls, counts: np.ndarray, labels: np.ndarray, energies: np.ndarray) -> "Alignment":
        """`counts` [parents, 119] are atoms by atomic number; `energies` are the teacher's.

        A parent whose label is NaN stays out of the fit, and takes the fitted offset.
        """
        shares = counts / counts.sum(axis=1, keepdims=True)
        features, offset = _features(shares), labels - energies
        # In 2019 every phase of H, N, F and Cl was labelled 0: that is true of the lowest alone.
        zeroed = (shares.max(axis=1) == 1) & (labels == 0)
        for element in np.unique(shares[zeroed].argmax(axis=1)):
            phases = zeroed & (shares[:, element] == 1)
            offset[phases] = -energies[phases].min()
        known = np.isfinite(offset)
        ridge, trust = RIDGE * np.eye(features.shape[1]), known.astype(float)
        for _ in range(ROBUST_STEPS):
            weighted = features.T * trust
            terms = np.linalg.solve(weighted @ features + ridge, weighted @ np.nan_to_num(offset))
            residual = np.nan_to_num(offset - features @ terms)
            trust = known * ROBUST_WIDTH / np.maximum(np.abs(residual), ROBUST_WIDTH)
        mismatched = (np.abs(residual) > MISMATCH) & ~zeroed
        offset[mismatched], residual[mismatched | zeroed] = np.nan, 0.0
        covariance = np.linalg.inv(features[known].T @ features[known] + ridge)
        if known.any() and np.median(np.abs(labels - energies)[known]) < SAME_ZERO:
            covariance[~features[known].any(axis=0)] = 0  # what no parent has needs no offset
        alignment = cls(shares, offset, residual, terms, covariance)
        offset[~known] = alignment.fitted(counts[~known])
        return alignment

    def select(self, parents: np.ndarray) -> "Alignment":
        by_parent = ("shares", "offset", "residual")
        return replace(self, **{name: getattr(self, name)[parents] for name in by_parent})

    def offsets(self, parents: np.ndarray, counts: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """What to add to the teacher's energy of each frame; NaN where that is not known.

        `kept` is the share of a frame's atoms that were not substituted: so much of the parent's
        residual carries over, and a vacancy or a dopant costs what the teacher says.
        """
        shares = counts / counts.sum(axis=1, keepdims=True)
        same = np.abs(shares - self.shares[parents]).max(axis=1) < 1e-9
        moved = self.fitted(counts) + kept * self.residual[parents]
        return np.where(same, self.offset[parents], moved)

    def fitted(self, counts: np.ndarray) -> np.ndarray:
        """The offsets of compositions alone; NaN where too few parents determine them."""
        features = _features(counts / counts.sum(axis=1, keepdims=True))
        undetermined = ((features @ self.covariance) * features).sum(axis=1) > 2
        return np.where(undetermined, np.nan, features @ self.terms)


def _features(shares: np.ndarray) -> np.ndarray:
    """Atomic fractions, and those that an anion correction or a +U correction counts."""
    compound = shares.max(axis=1) < 1
    has_oxygen, has_fluorine = shares[:, OXYGEN] > 0, shares[:, FLUORINE] > 0
    sulfide = compound & ~shares[:, ABOVE_SULFUR].any(axis=1)
    metals = shares[:, HUBBARD_METALS]
    return np.column_stack(
        [
            shares,
            shares[:, OXYGEN] * compound,
            shares[:, SULFUR] * sulfide,
            metals * (has_oxygen & ~has_fluorine)[:, None],
            metals * has_fluorine[:, None],
        ]
    )
