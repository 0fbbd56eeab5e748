"""Which energy scale a reference is on, and its way onto the scale of a screen's hull."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from ase.data import atomic_numbers, chemical_symbols

from eform.errors import InputError, require
from eform.potential.corrections import hubbard_metals
from eform.potential.scales import SCALES, convert, elemental_energies
from eform.potential.target import TOTALS
from eform.thermo.references.record import ELEMENTS, Reference, System, symbols_of

# Uncorrected GGA and GGA+U energies cannot share a hull, so a screen on `total` builds it here.
CORRECTED = "mp2020"
# All in eV/atom. The lowest formation energy in the Materials Project is −4.6.
LOWEST_COMPOUND, LOWEST_ELEMENT = -5.5, -0.5
NEAR_LOWEST = 0.1  # between mp2019 and mp2020, no two polymorphs move this far against each other
SAME_ZERO = 1.0  # other settings move an element by tenths of an eV, other codes by hundreds
YTTERBIUM = atomic_numbers["Yb"]
STATE_IT = f"state it with --reference-scale, as one of {', '.join(SCALES)}"
SAY_OWN = "if the model learnt from energies like these, add --reference-scale own"


class Wanted(NamedTuple):
    """A screen's settings, and what its model learnt from: `model_scale` is that data set's."""

    scale: str | None
    systems: Sequence[System] | None
    label: str
    stated: str | None
    model_scale: str | None
    model_data: str | None = None
    old_ytterbium: bool = True


class Listing(NamedTuple):
    """A reference as its source gives it, and what else the source says.

    `corrections` are MP2020's, for total energies, and NaN where a row has none. `why_unstated`
    goes into the refusal of a reference with no scale.
    """

    reference: Reference
    named_formation: bool = False
    is_model_data: bool = False
    corrections: np.ndarray | None = None
    old_ytterbium: bool | None = None
    why_unstated: str = "it states no energy scale"


def align(listing: Listing, wanted: Wanted) -> Reference:
    """Formation energies that the screen's candidates can be compared with, or a refusal."""
    source = _scale_of(listing, wanted)
    reference = replace(listing.reference, scale=source, screen_scale=wanted.scale)
    if source == "total" and listing.is_model_data and _on_another_zero(reference):
        source = "own"
    if source == "own":
        unconverted = f"energies like the model's own cannot be converted to {wanted.scale}"
        require(
            wanted.scale == wanted.model_scale, f"{unconverted}: use --scale {wanted.model_scale}"
        )
        return _as_it_stands(replace(reference, scale=wanted.scale))
    if source == "total":
        aligned = _from_totals(reference, listing, wanted)
    elif fault := _no_formation_energy(reference):
        raise InputError(f"{fault}: for total energies, add --reference-scale total")
    else:
        aligned = _converted(_elements_at_zero(reference), [source] * len(reference.ids), wanted)
    if listing.is_model_data or _has_old_ytterbium(reference, listing) == wanted.old_ytterbium:
        return aligned
    cause = "may not share the model's pseudopotential for ytterbium (Yb_2 against Yb_3)"
    return aligned.with_gaps(dict.fromkeys(np.flatnonzero(reference.holds[YTTERBIUM]), cause))


def _scale_of(listing: Listing, wanted: Wanted) -> str:
    # Calculations say for themselves what they are, even if they carry corrections.
    own, stated = listing.reference.scale, wanted.stated if listing.corrections is None else None
    if listing.is_model_data and wanted.model_scale and stated in (None, wanted.model_scale):
        return wanted.model_scale
    if stated == "own" and (own is None or wanted.model_scale in ("own", own)):
        return "own"
    require(not (own and stated) or own == stated, f"it is on the scale {own}, not {stated}")
    source = own or stated
    if wanted.scale == "own" and source != "own":
        raise InputError(f"the model's labels are on an unstated energy scale: {SAY_OWN}")
    if source is None:
        raise InputError(f"{listing.why_unstated}: {STATE_IT}")
    require(source in (*SCALES, wanted.model_scale), f"its scale, {source}, is not the model's")
    # Our own tables call a total energy e_form too, but then they state their scale.
    misnamed = source == "total" and not own and listing.named_formation
    require(
        not misnamed or bool(_no_formation_energy(listing.reference)),
        "its energies are of formation, so their scale is mp2019 or mp2020, not total",
    )
    return source


def _no_formation_energy(reference: Reference) -> str:
    """Total energies, other units and energies of whole formulas often show."""
    too_low = reference.energies < np.where(reference.arity == 1, LOWEST_ELEMENT, LOWEST_COMPOUND)
    row = int(too_low.argmax())
    value = f"{reference.ids[row]} has {reference.energies[row]:g}"
    return f"{value}, which is no formation energy in eV/atom" if too_low[row] else ""


def _elements_at_zero(reference: Reference) -> Reference:
    """A pure element's formation energy is known without its row."""
    blank = (reference.arity == 1) & np.isnan(reference.energies)
    return replace(reference, energies=np.where(blank, 0, reference.energies))


def _as_it_stands(reference: Reference) -> Reference:
    fault = _no_formation_energy(reference)
    if reference.scale != "total" and not fault:
        return _elements_at_zero(reference)
    require(
        reference.scale in ("total", "own"),
        f"{fault}, as the model's labels were: for total energies, add --reference-scale total",
    )
    zeros = reference.element_energies()
    return replace(reference, energies=reference.measured_from(np.nan_to_num(zeros)), zeros=zeros)


def _on_another_zero(reference: Reference) -> str:
    """An element that lies far from the Materials Project's total energy, if there is one."""
    own, usual = reference.element_energies(), elemental_energies()
    far = np.flatnonzero(np.abs(own - usual) > SAME_ZERO)
    cases = (
        f"{chemical_symbols[z]} has {own[z]:g} eV/atom, and {usual[z]:.2f} in the Materials Project"
        for z in far[far != YTTERBIUM]
    )
    return next(cases, "")


def _from_totals(reference: Reference, listing: Listing, wanted: Wanted) -> Reference:
    """Measured from the reference's own elements, or else from the Materials Project's."""
    own, usual = reference.element_energies(), elemental_energies()
    foreign = _on_another_zero(reference)
    require(
        not foreign or wanted.scale not in TOTALS,
        f"its total energies have another zero ({foreign}): screen with --scale mp2020, which "
        f"measures them from their own elements; or, {SAY_OWN}",
    )
    elements = own if foreign else np.where(np.isnan(own), usual, own)
    formation = reference.measured_from(elements)
    needed = reference.within(wanted.systems) & np.isfinite(reference.energies)
    require_elements(reference, needed, elements)
    # Corrections for oxygen and +U move a compound by up to an eV.
    wrong = needed & (np.abs(formation) > 1 - LOWEST_COMPOUND) & (reference.arity > 1)
    wrong &= (formation < 0) | np.isnan(reference.measured_from(own))
    require(
        not wrong.any(),
        f"{reference.ids[wrong.argmax()]} lies far from its elements: give eV/atom (or name the "
        f"column total_energy, for whole formulas) and list the pure elements; or, {SAY_OWN}",
    )
    added = np.full(len(formation), np.nan) if listing.corrections is None else listing.corrections
    uncorrected = replace(reference, energies=formation).measured_from(-usual)
    energies = np.where(np.isnan(added), uncorrected, formation + added)
    # A model of total energies that are compared as they are has the reference's elements too.
    shared = wanted.model_scale == "total" and (wanted.scale == "total" or listing.is_model_data)
    zeros = np.nan_to_num(elements - usual) * shared
    sources = np.where(np.isnan(added), "total", CORRECTED).tolist()
    reference = replace(reference, energies=energies, zeros=zeros)
    if foreign:
        rows = np.flatnonzero(needed).tolist()
        rows = [row for row in rows if hubbard_metals(symbols_of(reference.counts[row]))]
        cause = "is from another code, so the Materials Project's correction for +U does not fit it"
        reference = reference.with_gaps(dict.fromkeys(rows, cause))
    return _converted(reference, sources, wanted)


def require_elements(reference: Reference, rows: np.ndarray, energies: np.ndarray) -> None:
    lacking = symbols_of(reference.holds[:, rows].any(axis=1) & np.isnan(energies))
    require(not lacking, f"its formation energies need an entry of pure {', '.join(lacking)}")


def _converted(reference: Reference, sources: Sequence[str], wanted: Wanted) -> Reference:
    """`sources` gives each row's scale."""
    scale = CORRECTED if wanted.scale in TOTALS else wanted.scale
    if set(sources) == {scale}:
        return replace(reference, scale=scale)
    formulas = defaultdict(list)
    needed = reference.within(wanted.systems) & np.isfinite(reference.energies)
    for row in np.flatnonzero(needed).tolist():
        formulas[reference.counts[row].tobytes()].append(row)
    energies, reach = np.full(len(sources), np.nan), np.inf if "total" in sources else NEAR_LOWEST
    for rows in formulas.values():
        numbers = np.repeat(np.arange(ELEMENTS), reference.counts[rows[0]])
        lowest = reference.energies[rows].min()
        for row in rows:
            energy, source = reference.energies[row], sources[row]
            # Finding peroxides and sulphates is slow, and matters only near the hull.
            matters = source != scale and energy <= lowest + reach
            crystal = reference.crystal(row) if matters else None
            energies[row] = convert(energy, crystal or numbers, source, scale)
    return replace(reference, scale=scale, energies=energies)


def _has_old_ytterbium(reference: Reference, listing: Listing) -> bool:
    """Whether it is known to use Yb_2. The Materials Project has since moved to Yb_3."""
    if listing.old_ytterbium is not None:
        return listing.old_ytterbium
    if reference.scale != "total":
        return reference.scale == "mp2019"
    gap = reference.element_energies()[YTTERBIUM] - elemental_energies()[YTTERBIUM]
    return bool(abs(gap) < SAME_ZERO)
