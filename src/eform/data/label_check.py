"""Labels beside a model's predictions, which shows a wrong unit, sign or zero before training.

Honest labels differ from a model too: by a constant for each element, by a pressure under another
functional, and by far more on hot or strange frames. So a label is wrong only if it follows the
model closely in direction, and misses its size or sign in the same way on frame after frame.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ase.stress import full_3x3_to_voigt_6_stress
from ase.units import GPa

from eform.data.settings import SHEAR_ORDERS, DataSettings
from eform.data.table import CrystalTable
from eform.errors import InputError
from eform.io.units import unit_size
from eform.structure.record import Crystal

MOST_FRAMES, MOST_ATOMS = 200, 10_000
UNITS = {
    "energy": ("eV", "meV", "Ry", "hartree", "kcal/mol", "kJ/mol"),
    "forces": ("eV/A", "meV/A", "Ry/bohr", "hartree/bohr", "hartree/A", "kcal/mol/A", "kJ/mol/A"),
    "stress": ("eV/A3", "GPa", "kbar", "MPa", "bar", "Pa", "Ry/bohr3", "hartree/bohr3"),
}
ALIGNED = 0.8  # the cosine between a label and a prediction that follow each other
FAR = 5  # a ratio of sizes that no functional explains
ROOMY = 100  # Å³ an atom; models know little of the energies of molecules and lone atoms
HOT = 3  # eV/Å of RMS force; nor of the energies of frames beyond that
CRUSHED = 100 * GPa  # or beyond this RMS stress
Pairs = list[tuple[np.ndarray, np.ndarray]]  # the model's numbers, and the labels


class Prediction(NamedTuple):
    """Energy in eV/atom, forces [n, 3] in eV/Å, and stress [3, 3] or [6] in eV/Å³."""

    energy: float
    forces: np.ndarray | None = None
    stress: np.ndarray | None = None


class _Energy(NamedTuple):
    id: str
    counts: np.ndarray
    model: float
    label: float
    forces_agree: bool
    work: float  # pressure times volume, in eV/atom


def sample_rows(table: CrystalTable, rows: np.ndarray) -> np.ndarray:
    """Enough of `rows` for a comparison, evenly spread, and those with the extreme labels."""
    if not len(rows):
        return rows
    count = min(len(rows), MOST_FRAMES, max(int(MOST_ATOMS / table.sizes[rows].mean()), 10))
    chosen = np.linspace(0, len(rows) - 1, count).astype(int).tolist()
    # A few frames from another code or in another unit stand out.
    columns = [table.labels[rows], -table.labels[rows]]
    if table.stress is not None:
        columns.append(np.abs(table.stress[rows]).max(axis=(1, 2)))
    chosen += [np.nanargmax(column) for column in columns if not np.isnan(column).all()]
    return np.asarray(rows[np.unique(chosen)])


def compare_labels(
    table: CrystalTable,
    rows: Sequence[int] | np.ndarray,
    predictions: Sequence[Prediction | None],
    settings: DataSettings,
    same_scale: bool = False,
) -> str:
    """A table of the differences, or an `InputError` that names a wrong unit, sign or zero.

    None stands for a prediction that failed. `same_scale` says that the predicted energies are on
    the scale that `settings` state.
    """
    forces: Pairs = []
    stress: Pairs = []
    energies: list[_Energy] = []
    crystals: list[Crystal] = []
    for row, predicted in zip(rows, predictions, strict=True):
        if predicted is None:
            continue
        frame, forces_agree = table.row(row), False
        if settings.frames and _has(predicted.forces, frame.forces):
            model, label = (np.asarray(one).ravel() for one in (predicted.forces, frame.forces))
            forces.append((model, label))
            forces_agree = max(2 * _rms(model - label), 0.1) < _rms(label)
        if settings.frames and _has(predicted.stress, frame.stress):
            stress.append((_six(predicted.stress), _six(frame.stress)))
            crystals.append(frame.crystal)
        is_calm = predicted.forces is None or _rms(predicted.forces) < HOT
        is_calm &= predicted.stress is None or _rms(predicted.stress) < CRUSHED
        is_dense = frame.crystal.volume < ROOMY * len(frame.crystal)
        if _has(predicted.energy, frame.label) and is_calm and is_dense:
            (counts,) = table.compositions(np.array([row]))
            pressure = 0 if frame.stress is None else -np.nan_to_num(frame.stress.trace()) / 3
            work = pressure * frame.crystal.volume / len(frame.crystal)
            energies.append(
                _Energy(frame.id, counts, predicted.energy, frame.label, forces_agree, work)
            )
    faults = [_forces_fault(forces, settings), _stress_fault(stress, crystals, settings)]
    lines = [_line("forces, eV/Å", forces, 1), _line("stress, GPa", stress, 1 / GPa)]
    if energies:
        faults.insert(0, _energy_fault(energies, settings, same_scale))
        _, counts, *sides, _, _ = map(np.array, zip(*energies, strict=True))
        centred = zip(*(_centred(counts, side)[:, None] for side in sides), strict=True)
        lines.insert(0, _line("energy, meV/atom", list(centred), 1000))
    if any(faults):
        raise InputError(
            "; and ".join(filter(None, faults)) + ". If the labels are right as they stand, set "
            "data.check_labels=false"
        )
    head = f"{'labels and model':<18}{'frames':>8}{'label size':>12}{'difference':>12}"
    note = "Sizes and differences are mean absolute values; energies, less each element's constant."
    return "\n".join([head, *filter(None, lines), note]) if any(lines) else ""


def _forces_fault(pairs: Pairs, settings: DataSettings) -> str | None:
    ratio = _wrong_ratio(pairs, floor=0.05, evidence=8) or _huge_ratio(pairs, floor=0.1)
    return _unit_fault("forces", ratio, settings) if ratio else None


def _stress_fault(pairs: Pairs, crystals: list[Crystal], settings: DataSettings) -> str | None:
    # Another functional adds a pressure, so only shear and changes of pressure count.
    shears = [(_shear(model), _shear(label)) for model, label in pairs]
    pressures: dict[str, list[list[float]]] = {}
    for pair, crystal in zip(pairs, crystals, strict=True):
        pressures.setdefault(crystal.formula, []).append([values[:3].mean() for values in pair])
    changes = [tuple((found - np.mean(found, axis=0)).T) for found in pressures.values()]
    ratio = (
        _wrong_ratio(shears, floor=0.1 * GPa, evidence=8)
        or _wrong_ratio(changes, floor=1 * GPa, evidence=3)
        or _wrong_ratio(pairs, floor=15 * GPa, evidence=1)
        or _huge_ratio(pairs, floor=1 * GPa)
    )
    huge = [
        one.formula
        for one, (m, y) in zip(crystals, pairs, strict=True)
        if _rms(y) > 50 * (_rms(m) + GPa)
    ]
    if huge and not ratio:
        return (
            f"the stress of a frame of {huge[0]} is far too large: convert the frames that are in "
            "another unit, give them a key such as stress_unit=kbar, or set data.stress=none"
        )
    if ratio:
        fault, volume = (
            _unit_fault("stress", ratio, settings),
            np.median([c.volume for c in crystals]),
        )
        if abs(np.log(abs(ratio) / volume)) < np.log(2):
            fault += "; or, if it is a virial (stress times volume), name its key in data.virial"
        elif abs(np.log(abs(ratio) * volume)) < np.log(2):
            fault += "; or, if its `virial` is a stress, name that key in data.stress"
        return fault
    if settings.stress_order != "ase" or sum(_rms(m[3:]) > 0.1 * GPa for m, _ in pairs) < 4:
        return None
    model, labels = np.array(pairs).transpose(1, 0, 2)
    fits = {name: _cosine(model[:, 3:], labels[:, order]) for name, order in SHEAR_ORDERS.items()}
    if fits[best := max(fits, key=fits.__getitem__)] > max(ALIGNED, fits["ase"] + 0.3):
        return f"the shear stresses are not in ASE's order, yz xz xy: set data.stress_order={best}"
    return None


def _energy_fault(frames: list[_Energy], settings: DataSettings, same_scale: bool) -> str | None:
    ids, counts, model, labels, forces_agree, work = map(np.array, zip(*frames, strict=True))
    x, y = _centred(counts, model), _centred(counts, labels)
    freedom, sizes = len(x) - np.linalg.matrix_rank(counts), counts.sum(axis=1)
    ratio, faults = _rms(y) / max(_rms(x), 1e-9), []
    # Where the forces agree, the model knows the frame, and its energy cannot be far out.
    gaps = np.abs(y - x) / np.where(forces_agree, 1, 3)
    has_gaps = (gaps > 1).sum() >= 2 or gaps.max() > 3
    if freedom >= 4 and _rms(y - x) > max(0.1, 3 * _rms(_centred(counts, labels - work) - x)):
        return (
            "the energies follow the model's only less pressure times volume, so they are "
            "enthalpies: subtract that, name another key with data.label, or set data.label=none"
        )
    is_divided = settings.divides(holds_frames=True)
    misfit = _rms(_centred(counts, labels * sizes if is_divided else labels / sizes) - x)
    is_clear = freedom >= 4 and misfit < 0.4 * _rms(x) and (sizes.max() >= 8 or ratio > 3)
    if misfit < 0.4 * _rms(y - x) and (is_clear or (has_gaps and misfit < max(_rms(x), 0.02))):
        kind, value = ("atom", "false") if is_divided else ("cell", "true")
        faults.append(f"the energies seem to be per {kind}: set data.per_cell={value}")
    follows = freedom >= 4 and _rms(x) > 0.001 and _cosine(x, y) > ALIGNED
    if follows and (ratio > 8 or (ratio < 1 / 8 and (freedom >= 8 or _rms(x) > 0.02))):
        faults.append(_unit_fault("energy", ratio, settings))
    offset = np.median(np.abs(labels - model))
    if not faults and same_scale and settings.scale in ("mp2019", "mp2020") and offset > 1:
        return (
            f"the energies lie {offset:.3g} eV/atom from the scale {settings.scale}: set "
            "data.scale=total for a DFT code's own energies, or data.scale=own"
        )
    if not faults and has_gaps:
        worst = gaps.argmax()
        return (
            f"the energies have no common zero: {ids[worst]} lies {abs(y - x)[worst]:.3g} eV/atom "
            "from where the other frames put it. Keep one code, functional and set of "
            "pseudopotentials in data.path, check data.energy_unit and data.per_cell, or learn no "
            "energies with data.label=none"
        )
    return "; or ".join(faults) or None


def _wrong_ratio(pairs: Pairs, floor: float, evidence: int) -> float | None:
    """The ratio of label to prediction on which frames agree, if it is negative or far from 1.

    Only predictions above `floor` count, and they must hold `evidence` distinct numbers.
    """
    pairs = [(model, label) for model, label in pairs if _rms(model) > floor]
    cosines = np.array([_cosine(*pair) for pair in pairs])
    ratios = np.sign(cosines) * [_rms(label) / _rms(model) for model, label in pairs]
    is_wrong = (abs(cosines) > ALIGNED) & ~((ratios > 1 / FAR) & (ratios < FAR))
    if not is_wrong.any():
        return None
    ratio = np.sort(ratios[is_wrong])[is_wrong.sum() // 2]
    agree = np.flatnonzero((abs(cosines) > 0.5) & (abs(ratios / ratio - 1.25) < 0.75))
    # Symmetry repeats numbers, and a series of similar frames repeats directions.
    distinct = [set(np.round(abs(pairs[i][0]) / _rms(pairs[i][0]), 1)) - {0} for i in agree]
    is_most = len(agree) >= 0.7 * len(pairs) and len(set().union(*distinct)) >= evidence
    # The residual forces and stress of relaxed crystals are small, and may align by chance.
    is_most &= abs(ratio) > 1 / FAR or len(agree) >= 5 or max(map(len, distinct)) >= 10
    # One file among several may be wrong; then each of its frames must be proof enough.
    proofs = sum(len(found) >= 5 and is_wrong[i] for i, found in zip(agree, distinct, strict=True))
    is_part = proofs >= max(3, 0.1 * len(pairs)) and not 1 / 12 < ratio < 12
    return float(np.median(ratios[agree])) if is_most or is_part else None


def _huge_ratio(pairs: Pairs, floor: float) -> float | None:
    """Labels that dwarf the model's are wrong in any direction, which is then unknown: NaN."""
    is_huge = [_rms(label) > 10 * (_rms(model) + floor) for model, label in pairs]
    return np.nan if sum(is_huge) > len(pairs) / 2 else None


def _unit_fault(kind: str, ratio: float, settings: DataSettings) -> str:
    if np.isnan(ratio):
        units = ", ".join(UNITS[kind])
        return f"the {kind} labels are far too large: set data.{kind}_unit to theirs, of {units}"
    size = unit_size(getattr(settings, f"{kind}_unit") or UNITS[kind][0], kind) / abs(ratio)
    misses = {unit: abs(np.log(unit_size(unit, kind) / size)) for unit in UNITS[kind]}
    remedies = []
    if not 1 / FAR < abs(ratio) < FAR:
        best, *others = sorted(misses, key=misses.__getitem__)
        close = "".join(f" (or {unit})" for unit in others if misses[unit] < np.log(2))
        remedies.append(f"data.{kind}_unit={best}{close}")
    if ratio < 0:
        remedies.append(f"data.{kind}_sign={-getattr(settings, f'{kind}_sign')}")
    times = f"{ratio:,.0f}" if abs(ratio) > 100 else f"{ratio:.2g}"
    return (
        f"the {kind} labels are {times} times the model's, as with another "
        f"{'unit' if ratio > 0 else 'sign' if len(remedies) == 1 else 'unit and sign'}: if every "
        f"file has them so, set {' '.join(remedies)}"
    )


def _centred(counts: np.ndarray, energies: np.ndarray) -> np.ndarray:
    """Less the constant for each element that fits best."""
    shares = counts[:, counts.any(axis=0)] / counts.sum(axis=1, keepdims=True)
    return np.asarray(energies - shares @ np.linalg.lstsq(shares, energies, rcond=None)[0])


def _line(name: str, pairs: Pairs, unit: float) -> str:
    if not pairs:
        return ""
    model, labels = (np.concatenate(side) * unit for side in zip(*pairs, strict=True))
    return (
        f"{name:<18}{len(pairs):>8}{abs(labels).mean():>12.3f}{abs(labels - model).mean():>12.3f}"
    )


def _has(*values: np.ndarray | float | None) -> bool:
    return all(value is not None and np.isfinite(value).all() for value in values)


def _six(stress: np.ndarray | None) -> np.ndarray:
    given = np.asarray(stress)
    return given if given.shape == (6,) else np.asarray(full_3x3_to_voigt_6_stress(given))


def _shear(six: np.ndarray) -> np.ndarray:
    return np.asarray(six - six[:3].mean() * (np.arange(6) < 3))


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).mean()))


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    return float((first * second).mean() / max(_rms(first) * _rms(second), 1e-30))
