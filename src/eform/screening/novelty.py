"""Which rows are nothing new: duplicates of each other, or crystals of the reference."""

from collections.abc import Callable, Sequence
from itertools import chain

from ase import Atoms

from eform.errors import InputError, printable
from eform.screening.matching import ALIKE_GAP, NEAR_GAP, Shape
from eform.screening.row import OF_REFERENCE, Row
from eform.structure.record import as_crystal
from eform.thermo.hull import Hull

# In eV/atom. Two relaxed crystals are one if they have the same shape and lie within the first,
# or nearly the same shape and lie within the second. The third allows for the model's error.
SAME_MINIMUM, SAME_ENERGY, NEAR_REFERENCE = 0.01, 0.002, 0.05
MAX_SUSPECTS = 3  # of the reference's crystals, relaxed for one candidate
Families = dict[Shape, list[Row]]  # the rows of each distinct crystal of one formula, lowest first
Relax = Callable[[Sequence[Atoms]], Sequence[Row | InputError]]


def find_duplicates(rows: Sequence[Row]) -> Families:
    """Among rows of one formula."""
    families: Families = {}
    for row in sorted(rows, key=lambda row: row.e_form):
        shape = Shape(row.crystal)
        above = {one: row.e_form - lowest.e_form for one, (lowest, *_) in families.items()}
        same = [one for one in families if not row.relaxed or above[one] < SAME_MINIMUM]
        near = [one for one in families if row.relaxed and above[one] < SAME_ENERGY]
        twin = next((same[index] for index in shape.matches(same)), None)
        twin = twin or next((near[index] for index in shape.matches(near, near=True)), None)
        if twin:
            row.duplicate_of = families[twin][0].source
        families.setdefault(twin or shape, []).append(row)
    return families


def find_known(formulas: Sequence[Families], hull: Hull, relax: Relax | None) -> None:
    """A crystal is known if it is one of the reference's, lies near one, or relaxed from one.

    The model takes some soft crystals far from where DFT has them. So `relax` is given those that
    might be a candidate, to see where they end.
    """
    suspects = [one for families in formulas for one in _match(families, hull)]
    if not (relax and suspects):
        return
    ends = relax([known.crystal.to_atoms() for _, _, known, _ in suspects])
    for (shape, family, _, name), end in zip(suspects, ends, strict=True):
        if isinstance(end, InputError) or abs(end.e_form - family[0].e_form) > SAME_MINIMUM:
            continue
        # In a soft crystal a few atoms may end anywhere, which only the fingerprint forgives.
        ended = [Shape(end.crystal)]
        if shape.gaps(ended)[0] < ALIKE_GAP or [*shape.matches(ended, near=True)]:
            for row in family:
                row.reference_match = row.reference_match or name


def _match(families: Families, hull: Hull) -> list[tuple[Shape, list[Row], Shape, str]]:
    """Mark the families that match. For the others, give the like crystals of the reference."""
    reference, suspects = hull.reference, []
    listed = reference.rows_like(next(iter(families)).crystal)
    known = {Shape(one): index for index in listed if (one := reference.crystal(index)) is not None}
    names = {one: printable(str(reference.ids[index])) for one, index in known.items()}
    if listed and not known:
        for row in chain(*families.values()):
            row.may_be_known = (row.above_reference_lowest or 0) > -NEAR_REFERENCE
    if not known:
        return []

    def matching(shape: Shape, among: list[Shape], near: bool = False) -> list[str]:
        return [names[among[index]] for index in shape.matches(among, near)]

    def began_as(row: Row) -> list[str]:
        """A search relaxes in stages, so there only the origin tells."""
        if row.origin and row.origin.endswith(OF_REFERENCE):
            return [row.origin.removesuffix(OF_REFERENCE)]
        return matching(Shape(as_crystal(row.given)), [*known])

    for shape, family in families.items():
        ids = matching(shape, [*known])
        if not ids and family[0].relaxed:
            energy = hull.formation_energy(shape.crystal, family[0].e_form)
            apart = {one: abs(reference.energies[index] - energy) for one, index in known.items()}
            level = [one for one in known if apart[one] < NEAR_REFERENCE]
            ids = next(filter(None, map(began_as, family)), []) or matching(shape, level, near=True)
            # A crystal falls as it relaxes, so the energies may be further apart.
            level = [one for one in known if apart[one] < 2 * NEAR_REFERENCE and not ids]
            gaps = dict(zip(level, shape.gaps(level).tolist(), strict=True))
            like = sorted((one for one in level if gaps[one] < NEAR_GAP), key=gaps.__getitem__)
            suspects += [(shape, family, one, names[one]) for one in like[:MAX_SUSPECTS]]
        for row in family:
            row.reference_match = "; ".join(ids) or None
    return suspects
