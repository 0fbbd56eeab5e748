"""A frame's energy, forces and stress in eV and Å, whatever their keys and stated units."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress, voigt_6_to_full_3x3_stress
from ase.units import GPa

from eform.data.settings import NO_KEY, SHEAR_ORDERS, DataSettings
from eform.errors import InputError
from eform.io.units import unit_size

# In order of rank: beside `REF_*`, ASE's keys often hold some model's predictions.
USUAL_KEYS = {
    "energy": ("REF_energy", "energy", "free_energy"),
    "forces": ("REF_forces", "forces", "force"),
    "stress": ("REF_stress", "REF_virial", "REF_virials", "stress", "virial", "virials"),
}
# A key that holds one of the first words is that label; with one of the second, it may be.
_WORDS = {
    "energy": ({"energy", "toten", "etot"}, {"e", "ener", "pe", "epot", "totalenergy"}),
    "forces": ({"force", "forces"}, {"f", "frc", "grad", "gradient", "gradients"}),
    "stress": ({"stress", "stresses", "virial", "virials"}, {"pressure", "sigma"}),
}
# Beside those, only such words may stand in a key that is taken without being named.
_SOURCES = re.compile(
    "dft|ref|reference|true|target|vasp|qe|pw|castep|aims|cp2k|gpaw|abinit|pbe|pbesol|lda|r2scan|"
    "scan|hse|hse06|total|free|potential|atomic"
)
_NO_LABELS = {"fermi", "kinetic", "kin", "cutoff", "gap", "weight", "sigma", "unit", "units"}
_OUR_UNITS = {"ev", "a", "å", "ang", "angstrom", "ase", "atom", "metal"}
LARGEST_ENTROPY = 0.1  # eV/atom; a `free_energy` further from `energy` means something else


def frame_values(atoms: Atoms) -> dict[str, Any]:
    """Everything that a frame carries beside its geometry, wherever ASE put it."""
    arrays = {k: v for k, v in atoms.arrays.items() if k not in ("numbers", "positions")}
    values = {**getattr(atoms.calc, "results", {}), **arrays, **atoms.info}
    for database_field in ("data", "key_value_pairs"):
        if isinstance(values.get(database_field), dict):
            values |= values.pop(database_field)
    return {str(key): value for key, value in values.items() if value is not None}


class FrameLabels:
    """`is_output` marks a DFT code's own file, whose units are known. `note` is told of choices."""

    def __init__(
        self,
        atoms: Atoms,
        settings: DataSettings,
        is_output: bool = False,
        note: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.atoms, self.settings, self.is_output, self.note = atoms, settings, is_output, note
        self.values = frame_values(atoms)
        self._keys = {key.lower(): key for key in self.values}

    def find(self, *keys: str) -> Any:
        """The value of the first of `keys` that is there, in any letter case."""
        for key in keys:
            if key.lower() in self._keys:
                return self.values[key if key in self.values else self._keys[key.lower()]]
        return None

    def energy(self, per_cell: bool) -> float | None:
        """Per atom; NaN is None."""
        key, numbers = self._label("energy", [self.settings.label], 1)
        if numbers is None:
            return None
        if key == "energy" and not self.settings.label and self.settings.rules > 1:
            # The forces are derivatives of the free energy, and not of that at zero smearing.
            free = _numbers(self.find("free_energy"), "free_energy", 1)
            limit = np.inf if self.is_output else LARGEST_ENTROPY * len(self.atoms)
            if free is not None and abs(free - numbers).item() < limit:
                numbers = free
        unit = str(self._unit("energy", key) or "eV")
        unit, per_atom = re.subn(r"(?i)\s*(/|per)[ _]*atom$", "", unit)
        atoms = len(self.atoms) if per_cell and not per_atom else 1
        return float(numbers.item() * self._size(unit, "energy") / atoms - self._pressure_volume())

    def _pressure_volume(self) -> float:
        """What an enthalpy holds beside the energy, in eV/atom."""
        key = self.settings.pressure
        if not key or self.is_output:
            return 0.0
        if (pressure := _numbers(self.find(key), key, 1)) is None:
            raise InputError(f"it has no {key} for data.pressure; its keys are {list(self.values)}")
        return float(pressure.item() * GPa * self.atoms.cell.volume / len(self.atoms))

    def forces(self) -> np.ndarray | None:
        key, numbers = self._label("forces", [self.settings.forces], 3 * len(self.atoms))
        if numbers is None:
            return None
        sign = 1 if self.is_output else self.settings.forces_sign
        return numbers.reshape(-1, 3) * sign * self._size(self._unit("forces", key), "forces")

    def stress(self) -> np.ndarray | None:
        """[3, 3], from six or nine numbers of a stress or a virial."""
        settings = self.settings
        if not self.atoms.pbc.all():
            return None
        named = [settings.stress, settings.virial]
        if named == [None, NO_KEY]:
            named = ["REF_stress", "stress"]
        key, numbers = self._label("stress", named, 6, 9)
        # Programs that need a stress for every frame fill in zeros.
        if numbers is None or (not numbers.any() and settings.rules > 1):
            return None
        six = numbers if len(numbers) == 6 else full_3x3_to_voigt_6_stress(numbers.reshape(3, 3))
        if not self.is_output:
            six = settings.stress_sign * six[[0, 1, 2, *SHEAR_ORDERS[settings.stress_order]]]
        is_virial = key == settings.virial or (key != settings.stress and "virial" in key.lower())
        if is_virial and not settings.stress_unit:
            size = self._size(self._unit("virial", key) or self._unit("energy", "energy"), "energy")
        else:
            size = self._size(self._unit("stress", key), "stress")
        if is_virial:
            size /= -self.atoms.cell.volume
        return np.asarray(voigt_6_to_full_3x3_stress(six * size))

    def _label(
        self, kind: str, named: list[str | None], *counts: int
    ) -> tuple[str, np.ndarray | None]:
        """The key that holds this label, and its numbers: one of the `named`, or a usual one."""
        key, numbers = "", None
        for name in filter(None, named) if any(named) else USUAL_KEYS[kind]:
            if name != NO_KEY and (numbers := _numbers(self.find(name), name, *counts)) is not None:
                key = name
                break
        if any(named) or key.startswith("REF_") or self.settings.rules == 1 or self.is_output:
            return key, numbers
        others = [
            name
            for name, value in self.values.items()
            if _resemblance(name, kind) and _fits(value, counts)
        ]
        sure = [name for name in others if _resemblance(name, kind) == "sure"]
        if numbers is not None:
            # Such a key beside the usual one may be the label, and the usual one a prediction.
            if rivals := [name for name in sure if _differs(name, self.values[name], key, numbers)]:
                raise _ambiguous(kind, [key, *rivals])
        elif len(sure) == 1:
            self.note(f"The {kind} labels are those under the key {sure[0]}.")
            return sure[0], _numbers(self.values[sure[0]], sure[0], *counts)
        elif others:
            raise _ambiguous(kind, others)
        return key, numbers

    def _unit(self, kind: str, key: str) -> Any:
        """The setting's, or else what the frame states."""
        if self.is_output or self.settings.rules == 1:
            return None
        if unit := getattr(self.settings, f"{kind}_unit", None):
            return unit
        names = (key, kind, kind.removesuffix("s")) if kind == "forces" else (key, kind)
        if (unit := self.find(*_unit_keys(names))) is not None:
            return unit
        general = self.find("units", "unit")
        if isinstance(general, dict):
            return next((general[name] for name in names if name in general), None)
        words = set(re.findall(r"[^\W\d]+", str(general or "").lower()))
        if kind != "virial" and not words <= _OUR_UNITS:
            raise InputError(f"it states units={general}: set data.{kind}_unit")
        return None

    def _size(self, unit: Any, kind: str) -> float:
        if unit is None:
            return 1.0
        try:
            size = unit_size(str(unit), kind)
        except InputError as error:
            raise InputError(f"{error}: set data.{kind}_unit") from None
        if size != 1:
            self.note(f"Converted from {unit}.")
        return size


def _ambiguous(kind: str, keys: list[str]) -> InputError:
    setting = "virial" if "virial" in keys[0].lower() else "label" if kind == "energy" else kind
    return InputError(
        f"its {kind} may be under {' or '.join(keys)}: name the key, as in "
        f"data.{setting}={keys[0]}, or leave that label out with data.{setting}=none"
    )


@lru_cache(maxsize=64)
def _unit_keys(names: tuple[str, ...]) -> list[str]:
    """Such as `force-unit`, `energy_units` and `unit_stress`."""
    pairs = [(name, word) for name in names for word in ("unit", "units")]
    return [mark.join(pair[::way]) for pair in pairs for mark in ("-", "_", "") for way in (1, -1)]


@lru_cache(maxsize=1024)
def _resemblance(key: str, kind: str) -> str | None:
    """Whether a key other than the usual ones is `sure` to name this label, or `maybe` does."""
    words = set(re.findall("[a-z0-9]+", re.sub("([a-z])([A-Z])", r"\1_\2", key).lower()))
    names, hints = _WORDS[kind]
    if key.lower() in map(str.lower, USUAL_KEYS[kind]) or (words - hints) & _NO_LABELS:
        return None
    if words & names and all(map(_SOURCES.fullmatch, words - names)):
        return "sure"
    return "maybe" if words & (names | hints) else None


def _fits(value: Any, counts: tuple[int, ...]) -> bool:
    try:
        return _numbers(value, "", *counts) is not None
    except InputError:
        return False


def _differs(name: str, value: Any, key: str, numbers: np.ndarray) -> bool:
    """Only a key that names a source is a rival: `total_energy` may include the ions' motion."""
    if re.fullmatch("(?i)(total|free|potential|atomic)?[-_]?(energy|forces?)|toten|etot", name):
        return False
    other = np.asarray(value, dtype=float).ravel()
    if len(other) != len(numbers):  # a stress in six numbers, and in nine
        other, numbers = (a if len(a) == 6 else a[[0, 4, 8, 5, 2, 1]] for a in (other, numbers))
    is_alike = ("virial" in name.lower()) == ("virial" in key)
    return is_alike and not np.allclose(other, numbers, atol=1e-5, rtol=0)


def _numbers(value: Any, what: str, *counts: int) -> np.ndarray | None:
    """A flat array of one of these lengths. NaN throughout means that it is missing."""
    if value is None:
        return None
    try:
        numbers = np.array(value, dtype=float).ravel()
    except (TypeError, ValueError):
        raise InputError(f"{what} is {str(value)[:40]!r}, not a number") from None
    if len(numbers) not in counts:
        expected = " or ".join(map(str, counts))
        raise InputError(f"{what}: {len(numbers)} numbers are given, and {expected} needed")
    if np.isinf(numbers).any():
        raise InputError(f"{what}: a number is infinite")
    return None if np.isnan(numbers).all() else numbers
