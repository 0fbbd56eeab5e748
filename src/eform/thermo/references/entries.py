"""A reference from pymatgen's entries, read as data: no class that they name is loaded."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from ase.data import chemical_symbols

from eform.errors import InputError, one_line, require
from eform.potential.scales import elemental_energies
from eform.structure.record import Crystal, crystal_from_dict
from eform.thermo.references.record import Reference, System, reduced_counts, warn

PLAIN, WITH_HUBBARD = ("GGA", "PBE"), ("GGA+U", "PBE+U")


class Entry(NamedTuple):
    """`energy` is uncorrected; it and `correction` are in eV/atom."""

    id: str
    counts: np.ndarray
    energy: float
    correction: float
    adjustments: list[str]
    run_type: str | None
    crystal: Crystal | None

    @property
    def is_mp2020(self) -> bool:
        names = self.adjustments
        return bool(names) and all(name.startswith("MP2020") for name in names)


def as_entry(record: dict[str, Any]) -> Any:
    """An `Entry` if this is the `as_dict()` of one, and otherwise the record: a hook for `json`."""
    if "energy" not in record or not isinstance(record.get("composition"), dict):
        return record
    name = record.get("entry_id") or record.get("name")
    try:
        if isinstance(name, Mapping):  # as the Materials Project now writes it
            name = "-".join(filter(None, (name.get("identifier"), name.get("suffix"))))
        amounts: dict[str, float] = {}
        for species, amount in record["composition"].items():
            symbol = re.split("[^A-Za-z]", species)[0]  # without its charge
            amounts[symbol] = amounts.get(symbol, 0) + amount
        counts, atoms = reduced_counts(amounts), sum(amounts.values())
        energy, correction = float(record["energy"]), float(record.get("correction") or 0)
        require(math.isfinite(energy + correction), "its energy is not finite")
        return Entry(
            str(name or "".join(f"{symbol}{amount:g}" for symbol, amount in amounts.items())),
            counts,
            energy / atoms,
            correction / atoms,
            [str(one.get("name")) for one in record.get("energy_adjustments") or ()],
            str((record.get("parameters") or {}).get("run_type") or "").upper() or None,
            _crystal(record.get("structure")),
        )
    except (TypeError, ValueError, AttributeError) as error:
        which = name or record["composition"]
        raise InputError(f"the entry {which} cannot be read: {one_line(error)}") from error


def entries_in(content: Any) -> Iterator[Entry]:
    """Entries at any depth: as objects or records, in lists, sets or phase diagrams."""
    if hasattr(content, "all_entries"):
        content = content.all_entries
    elif hasattr(content, "energy_per_atom") and hasattr(content, "as_dict"):
        content = content.as_dict()
    if isinstance(content, dict):
        content = as_entry(content)
    if isinstance(content, Entry):
        yield content
    elif isinstance(content, Iterable) and not isinstance(content, str | bytes):
        for part in content.values() if isinstance(content, Mapping) else content:
            yield from entries_in(part)


def are_calculations(entries: Sequence[Entry]) -> bool:
    """Whether they say how they were computed or corrected, and so what scale they are on."""
    return any(one.run_type or any(a.startswith("MP") for a in one.adjustments) for one in entries)


def from_calculations(
    name: str, entries: Sequence[Entry], scale: str | None, systems: Sequence[System] | None
) -> Reference:
    """An entry's own MP2020 correction is kept. Any other starts from its uncorrected energy."""
    kept = [entry for entry in entries if _is_compatible(entry)]
    rule = "the scales hold for GGA, with the Materials Project's +U for oxides and fluorides"
    require(bool(kept), f"none of its entries can be used: {rule}")
    if len(kept) < len(entries):
        warn(name, f"{len(entries) - len(kept):,} of its entries are left out: {rule}")
    if any(not one.startswith("MP") for entry in kept for one in entry.adjustments):
        warn(name, "corrections other than the Materials Project's are left out")
    reference = _uncorrected(name, kept)
    if scale == "total":
        return reference
    corrected = np.array([entry.is_mp2020 for entry in kept])
    # From its own elements, which may have other pseudopotentials than ours.
    own, usual = reference.element_energies(), elemental_energies()
    formation = reference.energies - reference.mean_of(np.where(np.isnan(own), usual, own))
    _require_elements(reference, formation, np.fmin(own, usual), systems)
    added = np.where(corrected, [entry.correction for entry in kept], reference.mean_of(usual))
    sources = np.where(corrected, "mp2020", "total").tolist()
    return replace(reference, energies=formation + added).on_scale(scale, systems, sources)


def as_given(
    name: str, entries: Sequence[Entry], is_total: bool, systems: Sequence[System] | None
) -> tuple[Reference, bool]:
    """The energies that pymatgen's phase diagram would use, and whether they are of formation."""
    reference = replace(_uncorrected(name, entries), scale=None)
    own = reference.element_energies()
    at_zero = np.abs(own[np.isfinite(own)]) < 1e-3
    if is_total and not (len(at_zero) and at_zero.all()):
        return reference, False
    corrections = [entry.correction for entry in entries]
    reference = replace(reference, energies=reference.energies + corrections)
    if at_zero.all():
        return reference, True
    own = reference.element_energies()
    formation = reference.energies - reference.mean_of(own)
    _require_elements(reference, formation, own, systems)
    return replace(reference, energies=formation), True


def _uncorrected(name: str, entries: Sequence[Entry]) -> Reference:
    return Reference(
        name,
        "total",
        [entry.id for entry in entries],
        np.array([entry.counts for entry in entries]),
        np.array([entry.energy for entry in entries]),
        lambda row: entries[row].crystal,
    )


def _require_elements(
    reference: Reference, formation: np.ndarray, zeros: np.ndarray, systems: Sequence[System] | None
) -> None:
    if np.isnan(formation).any():
        needed = reference.counts[reference.within(systems)].any(axis=0)
        lacking = [chemical_symbols[z] for z in np.flatnonzero(needed & np.isnan(zeros))]
        require(not lacking, f"its formation energies need an entry of pure {', '.join(lacking)}")


def _is_compatible(entry: Entry) -> bool:
    if entry.run_type not in (None, *PLAIN, *WITH_HUBBARD):
        return False
    if entry.run_type is None or entry.is_mp2020:
        return True
    from eform.potential.corrections import needs_hubbard  # pymatgen's schemes take seconds

    symbols = tuple(chemical_symbols[number] for number in np.flatnonzero(entry.counts))
    return needs_hubbard(symbols) == (entry.run_type in WITH_HUBBARD)


def _crystal(structure: Any) -> Crystal | None:
    """A disordered structure still has its composition and its energy."""
    try:
        return crystal_from_dict(structure) if structure else None
    except InputError:
        return None
