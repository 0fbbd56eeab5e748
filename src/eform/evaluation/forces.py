"""A potential's errors in energy, forces and stress, on frames that carry the true ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase.stress import full_3x3_to_voigt_6_stress

from eform.data.sources import DataSet
from eform.data.table import Row
from eform.errors import InputError, one_line
from eform.potential.calculator import Calculator
from eform.potential.ensemble import parts_of
from eform.potential.scales import CONVERTIBLE, convert
from eform.progress import logged_progress
from eform.structure.record import MAX_ATOMIC_NUMBER
from eform.training.calibration.leaks import learnt_by

FORMAT = 1
UNITS = {"energy": "eV/atom", "forces": "eV/Å", "stress": "eV/Å³"}
NO_GROUP = "(no group)"


@dataclass(frozen=True)
class Comparison:
    """One frame. `pairs` holds true and predicted components, [2, n], of each label that it has."""

    id: str
    group: str | None
    numbers: np.ndarray
    pairs: dict[str, np.ndarray]
    error: str = ""
    is_learnt: bool = False


def compare(data: DataSet, calculator: Any) -> list[Comparison]:
    """An eform model's energies are put on the scale of the labels, if both have a known one."""
    scales = calculator.scale if isinstance(calculator, Calculator) else None, data.target.scale
    comparisons, count = [], len(data.table)
    rows = logged_progress(map(data.table.row, range(count)), "Scoring", count)
    for row, is_learnt in zip(rows, _learnt(data, calculator).tolist(), strict=True):
        try:
            pairs, error = _pairs(row, calculator, scales), ""
        except Exception as failure:
            pairs, error = {}, one_line(failure)
        group = row.group if data.reading.states_groups else None
        comparisons.append(Comparison(row.id, group, row.crystal.numbers, pairs, error, is_learnt))
    if not comparisons:
        raise InputError("there are no frames")
    if all(each.error for each in comparisons):
        raise InputError(f"the potential failed on every frame: {comparisons[0].error}")
    return comparisons


def summarise(comparisons: Sequence[Comparison]) -> dict[str, Any]:
    """Errors over all frames and by group. Frames that failed are counted and named.

    Frames that the model has learnt are no test of it, and are scored apart.
    """
    new, learnt = unlearnt(comparisons), [each for each in comparisons if each.is_learnt]
    shifts = element_shifts(new)
    return {
        "units": UNITS,
        "all": _scores(new, shifts),
        "groups": {name: _scores(members, shifts) for name, members in by_group(new).items()},
        "learnt": _scores(learnt, element_shifts(learnt)) if learnt else None,
        "failures": [{"id": each.id, "error": each.error} for each in comparisons if each.error],
    }


def unlearnt(comparisons: Sequence[Comparison]) -> list[Comparison]:
    return [each for each in comparisons if not each.is_learnt]


def by_group(comparisons: Sequence[Comparison]) -> dict[str, list[Comparison]]:
    """Empty if no frame has a group."""
    groups: dict[str, list[Comparison]] = {}
    for each in comparisons:
        groups.setdefault(each.group or NO_GROUP, []).append(each)
    return {} if set(groups) == {NO_GROUP} else dict(sorted(groups.items()))


def element_shifts(comparisons: Sequence[Comparison]) -> np.ndarray | None:
    """The energy for each element, by atomic number, that best explains the energy errors.

    It stands for another choice of reference energies. None if it could explain any errors.
    """
    frames = [each for each in comparisons if "energy" in each.pairs]
    shares = np.array([_shares(each.numbers) for each in frames]).reshape(-1, MAX_ATOMIC_NUMBER + 1)
    errors = np.array([np.diff(each.pairs["energy"], axis=0).item() for each in frames])
    shifts, _, rank, _ = np.linalg.lstsq(shares, errors)
    return shifts if 0 < 2 * rank <= len(frames) else None


def _learnt(data: DataSet, calculator: Any) -> np.ndarray:
    """A mask of the frames that an eform model has learnt. No other potential keeps a record."""
    rows = np.arange(len(data.table))
    if not isinstance(calculator, Calculator):
        return np.zeros(len(rows), bool)
    models = parts_of(calculator.predictor.model)
    return np.any([learnt_by(model, data, rows, surely=True) for model in models], axis=0)


def _pairs(row: Row, calculator: Any, scales: tuple[Any, Any]) -> dict[str, np.ndarray]:
    atoms = row.crystal.to_atoms()
    atoms.calc = calculator
    pairs = {}
    if np.isfinite(row.label):
        energy = float(atoms.get_potential_energy()) / len(atoms)
        if set(scales) <= set(CONVERTIBLE):
            energy = convert(energy, row.crystal, *scales)
        pairs["energy"] = [row.label], [energy]
    if row.forces is not None:
        pairs["forces"] = row.forces.ravel().tolist(), atoms.get_forces().ravel().tolist()
    if row.stress is not None:
        pairs["stress"] = full_3x3_to_voigt_6_stress(row.stress), atoms.get_stress()
    arrays = {name: np.array(pair, dtype=float) for name, pair in pairs.items()}
    for name, pair in arrays.items():
        if not np.isfinite(pair[1]).all():
            raise ArithmeticError(f"it gave no finite {name}")
    known = {name: pair[:, np.isfinite(pair[0])] for name, pair in arrays.items()}
    return {name: pair for name, pair in known.items() if pair.size}


def _scores(comparisons: Sequence[Comparison], shifts: np.ndarray | None) -> dict[str, Any]:
    scores: dict[str, Any] = {
        "frames": len(comparisons),
        "failed": sum(bool(each.error) for each in comparisons),
    }
    for name in UNITS:
        frames = [each for each in comparisons if name in each.pairs]
        errors = [each.pairs[name][1] - each.pairs[name][0] for each in frames]
        scores[name] = _statistics(errors)
        if name == "energy":
            scores["shifted_energy"] = None
            if shifts is not None:
                offsets = [_shares(each.numbers) @ shifts for each in frames]
                scores["shifted_energy"] = _statistics(list(map(np.subtract, errors, offsets)))
    return scores


def _statistics(errors: Sequence[np.ndarray]) -> dict[str, float] | None:
    """Over all components, except `median_mae`, which is the median of the frames' MAEs."""
    if not errors:
        return None
    sizes = np.abs(np.concatenate(errors))
    return {
        "frames": len(errors),
        "mae": float(sizes.mean()),
        "rmse": float(np.sqrt(np.square(sizes).mean())),
        "max_error": float(sizes.max()),
        "median_mae": float(np.median([np.abs(frame).mean() for frame in errors])),
    }


def _shares(numbers: np.ndarray) -> np.ndarray:
    return np.bincount(numbers, minlength=MAX_ATOMIC_NUMBER + 1) / len(numbers)
