"""One row of a screen's table."""

import math
from dataclasses import dataclass
from typing import Any

from ase import Atoms

from eform.potential import domain
from eform.potential.uncertainty import interval
from eform.structure.record import Crystal

COLUMNS = (
    *("rank", "source", "formula", "e_form", "hull_distance", "decomposition"),
    *("reference_compounds", "converged", "volume_change", "note"),
    *("std", "low", "high", "seen", "probability", "within"),
    *("space_group", "relaxed_space_group", "energy_drop", "steps"),
    *("duplicate_of", "reference_match", "scale"),
    *("hull_distance_with_finds", "selection_bias", "known"),
    *("reference_lowest", "above_reference_lowest", "short_list", "check_hull_distance"),
)
SEARCH_COLUMNS = (*COLUMNS, "origin")
# Follows the id in `origin`, for a start that is one of the reference's own crystals.
OF_REFERENCE = ", of the reference"


@dataclass(eq=False)
class Row:
    """`given` is the structure as it came, and `crystal` the one whose energy is `e_form`.

    The other fields are the table's columns, or empty. Energies are in eV/atom.
    """

    given: Atoms
    crystal: Crystal
    # From the model.
    e_form: float
    std: float | None = None
    seen: bool | None = None
    notes: tuple[str, ...] = ()
    converged: bool | None = None
    steps: int | None = None
    energy_drop: float | None = None
    space_group: int | None = None
    relaxed_space_group: int | None = None
    # From the ranking.
    source: str = ""
    origin: str | None = None
    scale: str | None = None
    rank: int | None = None
    hull_distance: float | None = None
    hull_distance_with_finds: float | None = None
    decomposition: str = ""
    reference_compounds: int | None = None
    reference_note: str = ""
    rivals_known: bool = False
    reference_lowest: str | None = None
    above_reference_lowest: float | None = None
    duplicate_of: str | None = None
    reference_match: str | None = None
    may_be_known: bool = False  # the reference lists its formula, with no structure to compare
    selection_bias: float | None = None
    probability: float | None = None
    within: float | None = None
    short_list: int | None = None
    check_hull_distance: float | None = None

    @property
    def relaxed(self) -> bool:
        return self.converged is not None

    @property
    def is_new(self) -> bool:
        return self.duplicate_of is None and self.reference_match is None

    @property
    def is_partly_oxidised(self) -> bool:
        return domain.PARTLY_OXIDISED in self.notes

    @property
    def out_of_domain(self) -> bool:
        """The model has learnt from no crystal like it, so a low energy may be an artefact."""
        return any(note in domain.OUT_OF_DOMAIN for note in self.notes)

    def cells(self) -> dict[str, Any]:
        low, high = (None, None) if self.std is None else interval(self.e_form, self.std)
        growth = self.crystal.volume / self.given.get_volume() - 1
        notes = [self.reference_note, *self.notes]
        if self.relaxed and self.given.constraints:
            notes.append("relaxed under its file's constraints")
        cells = vars(self) | {
            "formula": self.crystal.formula,
            "volume_change": None if self.steps is None else growth,
            "note": "; ".join(filter(None, notes)),
            "low": low,
            "high": high,
            "known": None if self.may_be_known else self.reference_match is not None,
        }
        return {name: _rounded(cells[name]) for name in SEARCH_COLUMNS}


def _rounded(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    return None if math.isnan(value) else round(float(value), 6) + 0.0
