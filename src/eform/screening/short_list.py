"""The new crystals that are worth a DFT calculation, and a second potential's opinion of them."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from ase import Atoms
from ase.formula import Formula

from eform.errors import InputError, one_line
from eform.potential.scales import CONVERTIBLE, convert
from eform.progress import progress
from eform.relax.options import RelaxOptions
from eform.screening.row import Row
from eform.structure.record import Crystal, as_crystal
from eform.thermo.hull import Hull

LEAST_PROBABILITY = 0.3
CHECK = RelaxOptions(fmax=0.02, steps=100, optimizer="LBFGS")


def is_promising(row: Row) -> bool:
    """Likely to lie within `row.within` of the hull, the other candidates' included."""
    if not row.rivals_known or row.hull_distance_with_finds is None or row.within is None:
        return False
    likely = row.probability is None or row.probability > LEAST_PROBABILITY
    return likely and not row.may_be_known and row.hull_distance_with_finds <= row.within


def is_sound(row: Row) -> bool:
    """New, and with an energy that can be trusted."""
    return row.is_new and row.converged is not False and not row.out_of_domain


def choose(rows: Sequence[Row], length: int) -> None:
    for place, row in enumerate([*filter(is_sound, rows)][:length], 1):
        row.short_list = place


def best_first(rows: Sequence[Row]) -> list[Row]:
    """The promising rows: those on the hull of all the finds, by rank, and then the nearest."""
    promising = filter(is_promising, rows)
    return sorted(promising, key=lambda row: round(max(row.hull_distance_with_finds or 0, 0), 6))


def check(rows: Sequence[Row], hull: Hull, calculator: Any, scale: str | None) -> None:
    """Relax each short-listed crystal and its decomposition products with another potential.

    The products are the reference's, so the potential's own zero of energy cancels. `scale` says
    which corrections its energies hold already: by default, none.
    """
    from eform.relax.ase_optimizers import relax

    reference, scale = hull.reference, scale or getattr(calculator, "scale", "total")

    def energy(crystal: Crystal) -> float:
        try:
            end = relax(crystal.to_atoms(), calculator, "full", CHECK)
        except Exception as error:  # another program's potential fails in its own ways
            raise InputError(f"{crystal.formula}: {one_line(error)}") from error
        if reference.scale not in CONVERTIBLE or scale not in CONVERTIBLE:
            return end.value
        return convert(end.value, as_crystal(end.atoms), scale, reference.scale)

    @cache
    def product_energy(formula: str) -> float:
        rivals = reference.rows_like(as_crystal(Atoms(Formula(formula))))
        lowest = min(rivals, key=reference.energies.__getitem__, default=None)
        if lowest is None or (crystal := reference.crystal(lowest)) is None:
            raise InputError(f"the reference has no structure of {formula}")
        return energy(crystal)

    listed = [row for row in rows if row.short_list and row.rank]
    for row in progress(listed, "Checking", len(listed)):
        products = hull.stability(row.crystal, row.e_form).products
        try:
            level = sum(share * product_energy(name) for name, share in products.items())
            row.check_hull_distance = energy(row.crystal) - level
        except InputError as error:
            row.notes += (f"not checked: {error}",)
