"""A reference from pymatgen's entries, read as data: no class that they name is loaded."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from eform.errors import InputError, one_line, require
from eform.potential.corrections import hubbard_metals
from eform.structure.record import Crystal, crystal_from_dict
from eform.thermo.references.alignment import Listing, Wanted, require_elements
from eform.thermo.references.record import Reference, reduced_counts, symbols_of

PLAIN, WITH_HUBBARD = ("GGA", "PBE"), ("GGA+U", "PBE+U")
# The Materials Project's U, in eV.
U = {"Co": 3.32, "Cr": 3.7, "Fe": 5.3, "Mn": 3.9, "Mo": 4.38, "Ni": 6.2, "V": 3.25, "W": 6.2}
ASK_FOR_GGA = 'from mp-api, ask for thermo_types=["GGA_GGA+U"]'


class Entry(NamedTuple):
    """`energy` is uncorrected; it and `correction` are in eV/atom.

    `material` is the id without its functional, and empty for an entry with no id.
    """

    id: str
    material: str
    counts: np.ndarray
    energy: float
    correction: float
    adjustments: list[str]
    run_type: str | None
    hubbards: dict[str, float]
    potcars: str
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
    has_id = bool(record.get("entry_id"))
    try:
        if isinstance(name, Mapping):  # as the Materials Project now writes it
            name = "-".join(filter(None, (name.get("identifier"), name.get("suffix"))))
        amounts: dict[str, float] = {}
        for species, amount in record["composition"].items():
            symbol = re.split("[^A-Za-z]", species)[0]  # without its charge
            amounts[symbol] = amounts.get(symbol, 0) + float(amount)
        counts, atoms = reduced_counts(amounts), sum(amounts.values())
        energy, correction = float(record["energy"]), float(record.get("correction") or 0)
        require(math.isfinite(energy + correction), "its energy is not finite")
        parameters = record.get("parameters") or {}
        return Entry(
            str(name or "".join(f"{symbol}{amount:g}" for symbol, amount in amounts.items())),
            re.sub(r"-(GGA(\+U)?|R?2?SCAN)$", "", str(name), flags=re.I) if has_id else "",
            counts,
            energy / atoms,
            correction / atoms,
            [str(one.get("name")) for one in record.get("energy_adjustments") or ()],
            str(parameters.get("run_type") or "").upper() or None,
            {symbol: float(u) for symbol, u in (parameters.get("hubbards") or {}).items() if u},
            str([parameters.get("potcar_symbols"), parameters.get("potcar_spec")]),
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


def list_entries(name: str, entries: Sequence[Entry], wanted: Wanted) -> Listing:
    # Whether they say how they were computed or corrected, and so what scale they are on.
    stated = any(
        one.run_type or any(a.startswith("MP") for a in one.adjustments) for one in entries
    )
    if stated and wanted.stated != "own":
        return _calculations(name, entries)
    reference = _uncorrected(name, entries)
    own = reference.element_energies()
    at_zero = np.abs(own[np.isfinite(own)]) < 1e-3
    scale = wanted.model_scale if wanted.stated == "own" else wanted.stated
    if scale == "total" or wanted.stated is None:
        return Listing(reference, named_formation=bool(len(at_zero) and at_zero.all()))
    # As pymatgen's phase diagram takes them.
    corrections = [entry.correction for entry in entries]
    reference = replace(reference, energies=reference.energies + corrections)
    if at_zero.all():
        return Listing(reference)
    own = reference.element_energies()
    require_elements(reference, reference.within(wanted.systems), own)
    return Listing(replace(reference, energies=reference.measured_from(own)))


def _calculations(name: str, entries: Sequence[Entry]) -> Listing:
    """An entry's own MP2020 correction is kept. Any other starts from its uncorrected energy."""
    causes = [_why_unusable(entry) for entry in entries]
    usable = {one.material for one, cause in zip(entries, causes, strict=True) if not cause} - {""}
    # An entry that cannot be used is not missed if its material has one that can.
    kept = [i for i, one in enumerate(entries) if not causes[i] or one.material not in usable]
    entries, causes = [entries[i] for i in kept], [causes[i] for i in kept]
    # mp-api's default puts r2SCAN in the place of GGA for the ground states above all.
    foreign = [one for one in entries if one.run_type not in (None, *PLAIN, *WITH_HUBBARD)]
    if foreign:
        raise InputError(
            f"{len(foreign):,} of its entries, such as {foreign[0].id}, are "
            f"{foreign[0].run_type}, and the scales hold for GGA and GGA+U alone: {ASK_FOR_GGA}"
        )
    gaps = {row: cause for row, cause in enumerate(causes) if cause}
    potcars = set(re.findall(r"\bYb(?:_\d)?\b", " ".join(entry.potcars for entry in entries)))
    return Listing(
        replace(_uncorrected(name, entries), scale="total").with_gaps(gaps),
        corrections=np.array([one.correction if one.is_mp2020 else np.nan for one in entries]),
        old_ytterbium=potcars == {"Yb_2"} if potcars else None,
    )


def _uncorrected(name: str, entries: Sequence[Entry]) -> Reference:
    return Reference(
        name,
        None,
        [entry.id for entry in entries],
        np.array([entry.counts for entry in entries]),
        np.array([entry.energy for entry in entries]),
        np.array([len(entry.crystal or ()) for entry in entries]),
        lambda row: entries[row].crystal,
    )


def _why_unusable(entry: Entry) -> str:
    if entry.run_type not in (None, *PLAIN, *WITH_HUBBARD):
        return f"is {entry.run_type}"
    if entry.run_type is None or entry.is_mp2020:
        return ""
    metals = hubbard_metals(symbols_of(entry.counts))
    if bool(metals) != (entry.run_type in WITH_HUBBARD):
        return f"is {entry.run_type}, where the Materials Project uses GGA{'+U' * bool(metals)}"
    usual = {metal: U[metal] for metal in metals}
    return "" if entry.hubbards in ({}, usual) else f"has U = {entry.hubbards}, and not {usual}"


def _crystal(structure: Any) -> Crystal | None:
    """A disordered structure still has its composition and its energy."""
    try:
        return crystal_from_dict(structure) if structure else None
    except InputError:
        return None
