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
from eform.structure.record import Crystal, Prediction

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
Pairs = list[tuple[np.ndarray, np.ndarray]]  # for each frame, the model's numbers and the label's


class _Energies(NamedTuple):
    """Columns with an item for each frame. Energies are in eV/atom."""

    ids: np.ndarray
    counts: np.ndarray
    model: np.ndarray
    labels: np.ndarray
    pressure_volume: np.ndarray
    forces_agree: np.ndarray

    def centred(self, energies: np.ndarray) -> np.ndarray:
        """Less the constant for each element that fits best."""
        shares = self.counts[:, self.counts.any(axis=0)] / self.counts.sum(axis=1, keepdims=True)
        return np.asarray(energies - shares @ np.linalg.lstsq(shares, energies, rcond=None)[0])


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


def compare_with_model(
    table: CrystalTable,
    rows: Sequence[int] | np.ndarray,
    predictions: Sequence[Prediction | InputError],
    settings: DataSettings,
    same_scale: bool = False,
) -> str:
    """A table of the differences, or an `InputError` that names a wrong unit, sign or zero.

    The predictions have forces. `same_scale` says that they are on the scale of `settings`.
    """
    forces: Pairs = []
    stress: Pairs = []
    stressed: list[Crystal] = []
    energy_rows = []
    for row, predicted in zip(rows, predictions, strict=True):
        if isinstance(predicted, InputError):
            continue
        frame, forces_agree, pressure = table.row(row), False, 0.0
        model_stress = predicted.virial / frame.crystal.volume
        if frame.forces is not None and settings.frames and _finite(predicted.forces, frame.forces):
            forces.append((predicted.forces.ravel(), frame.forces.ravel()))
            forces_agree = max(2 * _rms(predicted.forces - frame.forces), 0.1) < _rms(frame.forces)
        if frame.stress is not None and _finite(model_stress, frame.stress):
            pressure = -frame.stress.trace() / 3
            if settings.frames:
                stress.append(tuple(map(full_3x3_to_voigt_6_stress, (model_stress, frame.stress))))
                stressed.append(frame.crystal)
        room = frame.crystal.volume / len(frame.crystal)
        is_ordinary = room < ROOMY and _rms(predicted.forces) < HOT and _rms(model_stress) < CRUSHED
        if is_ordinary and _finite(predicted.value, frame.label):
            (counts,) = table.compositions(np.array([row]))
            energy_rows.append(
                (frame.id, counts, predicted.value, frame.label, pressure * room, forces_agree)
            )
    faults = [_forces_fault(forces, settings), _stress_fault(stress, stressed, settings)]
    lines = [_line("forces, eV/Å", forces, 1), _line("stress, GPa", stress, 1 / GPa)]
    if energy_rows:
        energies = _Energies(*map(np.array, zip(*energy_rows, strict=True)))
        faults.insert(0, _energy_fault(energies, settings, same_scale))
        model, labels = energies.centred(energies.model), energies.centred(energies.labels)
        lines.insert(0, _line("energy, meV/atom", list(zip(model, labels, strict=True)), 1000))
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
    if ratio:
        fault = _unit_fault("stress", ratio, settings)
        volume = np.median([crystal.volume for crystal in crystals])
        if 0.5 < abs(ratio) / volume < 2:
            fault += "; or, if it is a virial (stress times volume), name its key in data.virial"
        elif 0.5 < abs(ratio) * volume < 2:
            fault += "; or, if its `virial` is a stress, name that key in data.stress"
        return fault
    for crystal, (model, label) in zip(crystals, pairs, strict=True):
        if _rms(label) > 50 * (_rms(model) + GPa):
            return (
                f"the stress of a frame of {crystal.formula} is far too large: convert the frames "
                "that are in another unit, give them a key such as stress_unit=kbar, or set "
                "data.stress=none"
            )
    return _order_fault(pairs) if settings.stress_order == "ase" else None


def _order_fault(stresses: Pairs) -> str | None:
    if sum(_rms(model[3:]) > 0.1 * GPa for model, _ in stresses) < 4:
        return None
    model, labels = np.array(stresses).transpose(1, 0, 2)
    fits = {name: _cosine(model[:, 3:], labels[:, order]) for name, order in SHEAR_ORDERS.items()}
    best = max(fits, key=fits.__getitem__)
    if fits[best] > max(ALIGNED, fits["ase"] + 0.3):
        return f"the shear stresses are not in ASE's order, yz xz xy: set data.stress_order={best}"
    return None


def _energy_fault(frames: _Energies, settings: DataSettings, same_scale: bool) -> str | None:
    model, labels = frames.centred(frames.model), frames.centred(frames.labels)
    spread, misfit = _rms(model), _rms(labels - model)
    ratio, sizes = _rms(labels) / max(spread, 1e-9), frames.counts.sum(axis=1)
    # The frames that are left as evidence, once each element has its constant.
    freedom = len(model) - np.linalg.matrix_rank(frames.counts)
    # Where the forces agree, the model knows the frame, and its energy cannot be far out.
    gaps = np.abs(labels - model) / np.where(frames.forces_agree, 1, 3)
    has_gaps = (gaps > 1).sum() >= 2 or gaps.max() > 3

    as_enthalpy = _rms(frames.centred(frames.labels - frames.pressure_volume) - model)
    if freedom >= 4 and misfit > max(0.1, 3 * as_enthalpy):
        return (
            "the energies follow the model's only less pressure times volume, so they are "
            "enthalpies: set data.pressure=KEY to the key of their pressure in GPa, name another "
            "energy with data.label, or set data.label=none"
        )

    faults = []
    is_divided = settings.divides(holds_frames=True)
    other_way = frames.labels * sizes if is_divided else frames.labels / sizes
    other_misfit = _rms(frames.centred(other_way) - model)
    is_clear = freedom >= 4 and other_misfit < 0.4 * spread and (sizes.max() >= 8 or ratio > 3)
    closes_gaps = has_gaps and other_misfit < max(spread, 0.02)
    if other_misfit < 0.4 * misfit and (is_clear or closes_gaps):
        kind, value = ("atom", "false") if is_divided else ("cell", "true")
        faults.append(f"the energies seem to be per {kind}: set data.per_cell={value}")
    follows = freedom >= 4 and spread > 0.001 and _cosine(model, labels) > ALIGNED
    if follows and (ratio > 8 or (ratio < 1 / 8 and (freedom >= 8 or spread > 0.02))):
        faults.append(_unit_fault("energy", ratio, settings))
    if faults:
        return "; or ".join(faults)

    offset = np.median(np.abs(frames.labels - frames.model))
    if same_scale and settings.scale in ("mp2019", "mp2020") and offset > 1:
        return (
            f"the energies lie {offset:.3g} eV/atom from the scale {settings.scale}: set "
            "data.scale=total for a DFT code's own energies, or data.scale=own"
        )
    if has_gaps:
        worst = gaps.argmax()
        return (
            f"the energies have no common zero: {frames.ids[worst]} lies "
            f"{abs(labels - model)[worst]:.3g} eV/atom from where the other frames put it. Keep "
            "one code, functional and set of pseudopotentials in data.path, check "
            "data.energy_unit and data.per_cell, or learn no energies with data.label=none"
        )
    return None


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
    agree = np.flatnonzero((abs(cosines) > 0.5) & (ratios / ratio > 0.5) & (ratios / ratio < 2))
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
    remedies = {}
    if not 1 / FAR < abs(ratio) < FAR:
        best, *others = sorted(misses, key=misses.__getitem__)
        close = "".join(f" (or {unit})" for unit in others if misses[unit] < np.log(2))
        remedies["unit"] = f"data.{kind}_unit={best}{close}"
    if ratio < 0:
        remedies["sign"] = f"data.{kind}_sign={-getattr(settings, f'{kind}_sign')}"
    times = f"{ratio:,.0f}" if abs(ratio) > 100 else f"{ratio:.2g}"
    return (
        f"the {kind} labels are {times} times the model's, as with another "
        f"{' and '.join(remedies)}: if every file has them so, set {' '.join(remedies.values())}"
    )


def _line(name: str, pairs: Pairs, unit: float) -> str:
    if not pairs:
        return ""
    model, labels = (np.hstack(side) * unit for side in zip(*pairs, strict=True))
    size, difference = abs(labels).mean(), abs(labels - model).mean()
    return f"{name:<18}{len(pairs):>8}{size:>12.3f}{difference:>12.3f}"


def _finite(*values: np.ndarray | float) -> bool:
    return all(np.isfinite(value).all() for value in values)


def _shear(six: np.ndarray) -> np.ndarray:
    return np.asarray(six - six[:3].mean() * (np.arange(6) < 3))


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).mean()))


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    return float((first * second).mean() / max(_rms(first) * _rms(second), 1e-30))
