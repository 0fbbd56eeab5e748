"""What a screen or a search is asked for. The commands show these defaults before any import."""

import math
from dataclasses import dataclass
from typing import Any

from eform.errors import require
from eform.relax.options import RelaxOptions

RATTLE = 0.05  # Å
FORMULA_ATOMS, SYSTEM_ATOMS = 40, 24  # the largest cells that a search tries
MAX_ATOMS, MAX_EFFORT = 200, 1000.0


@dataclass(frozen=True)
class ScreenSettings:
    """`within` is the hull distance, in eV/atom, whose probability the table gives.

    `short_list` is that list's greatest length, and `check` an ASE calculator to score it again.
    `workers` counts processes here, or jobs in the `slurm` partition of `slurm_minutes` each.
    """

    reference: Any = None
    scale: str | None = None
    relax: RelaxOptions | None = None
    within: float = 0.05
    label: str = "e_form"
    reference_scale: str | None = None
    short_list: int = 20
    check: Any = None
    check_scale: str | None = None
    workers: int | None = None
    slurm: str | None = None
    slurm_minutes: int = 240

    def __post_init__(self) -> None:
        require(math.isfinite(self.within), "within must be a number of eV/atom")
        require(self.short_list >= 0, "short_list must not be negative")
        require(self.workers is None or self.workers > 0, "workers must be positive")
        require(self.slurm_minutes > 0, "slurm_minutes must be positive")
        require(
            self.check is None or hasattr(self.check, "get_potential_energy"),
            f"check must be an ASE calculator, not {type(self.check).__name__}",
        )


def relaxing(relax: bool, options: RelaxOptions) -> RelaxOptions | None:
    """The options of a screen that relaxes. One that does not would ignore them."""
    shaped = options.fix_cell or options.fix_symmetry or options.rattle not in (0, RATTLE)
    require(relax or not shaped, "--rattle, --fix-cell and --fix-symmetry need --relax")
    return options if relax else None
