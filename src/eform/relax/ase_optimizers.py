"""Relax a crystal with any ASE calculator."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator
from ase.constraints import FixAtoms, FixSymmetry
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS, FIRE, LBFGS
from ase.units import GPa
from threadpoolctl import threadpool_limits

from eform.errors import InputError, one_line, require
from eform.relax.constraints import SYMMETRY_TOLERANCE, starting_point
from eform.relax.options import RUNAWAY_VOLUME_FACTOR as RUNAWAY_VOLUME_FACTOR
from eform.relax.options import Relaxed, RelaxOptions, check_runaway, moved_to
from eform.relax.options import RunawayError as RunawayError
from eform.structure.record import as_crystal

if TYPE_CHECKING:
    from eform.potential.predictor import Predictor

MODES = ("sp", "hydro", "full")
OPTIMIZERS = {"BFGS": BFGS, "FIRE": FIRE, "LBFGS": LBFGS}
MAX_BFGS_ATOMS = 2000  # its Hessian is dense
MAX_SERIAL_ATOMS = 200  # above this, the Hessian is large enough to keep threads busy


@dataclass(frozen=True)
class RelaxSettings:
    """The optimiser, its force threshold in eV/Å, and its step limit."""

    optimizer: str = "BFGS"
    fmax: float = 0.01
    steps: int = 300

    def __post_init__(self) -> None:
        if self.optimizer not in OPTIMIZERS:
            raise InputError(f"optimizer must be one of {', '.join(OPTIMIZERS)}")
        if not (self.fmax > 0 and self.steps >= 0):
            raise InputError("fmax must be positive, and steps must not be negative")


def check_size(atoms: Atoms, optimizer: str) -> None:
    if optimizer == "BFGS" and len(atoms) > MAX_BFGS_ATOMS:
        raise InputError(
            f"it has {len(atoms):,} atoms, and BFGS takes up to {MAX_BFGS_ATOMS:,}: "
            "use eform relax --optimizer LBFGS, or its default"
        )


def optimizer_threads(atom_count: int) -> AbstractContextManager[object]:
    """One BLAS thread for small cells: idle ones spin, and take the cores that torch needs."""
    return threadpool_limits(1, "blas") if atom_count <= MAX_SERIAL_ATOMS else nullcontext()


def relax(start: Atoms, calculator: object, mode: str, settings: RelaxSettings) -> Relaxed:
    """Relax a copy of `start`: nothing (`sp`), the volume (`hydro`) or everything (`full`)."""
    if mode not in MODES:
        raise InputError(f"unknown mode {mode!r}: choose from {', '.join(MODES)}")
    atoms = start.copy()
    atoms.calc = calculator
    if mode == "sp":
        check_runaway(energy := atoms.get_potential_energy(), 1.0)
        return Relaxed.between(start, start.copy(), energy, True, 0)
    if mode == "hydro":
        # The filter alone would still move the atoms.
        atoms.set_constraint(FixAtoms(range(len(atoms))))
    cell_filter = FrechetCellFilter(atoms, hydrostatic_strain=mode == "hydro")
    return _optimize(start, atoms, cell_filter, settings)


class _Forces(BaseCalculator):
    """A predictor that is already loaded, as far as ASE's optimisers need it."""

    implemented_properties = ("energy", "free_energy", "forces", "stress")

    def __init__(self, predictor: "Predictor") -> None:
        super().__init__()
        self.predictor = predictor

    def calculate(self, atoms: Atoms, *ignored: object) -> None:
        from eform.potential.ase_results import ase_results

        (outcome,) = self.predictor.evaluate([crystal := as_crystal(atoms)], forces=True)
        if isinstance(outcome, InputError):
            raise outcome
        self.results = ase_results(outcome, crystal)


def relax_through_ase(start: Atoms, predictor: "Predictor", options: RelaxOptions) -> Relaxed:
    """Relax a copy of `start` with one of ASE's optimisers, under any of ASE's constraints."""
    require(
        not (options.fix_symmetry and start.constraints),
        "only the default optimiser keeps both the symmetry and fixed coordinates",
    )
    atoms = starting_point(start, options)[0].copy()
    atoms.calc = _Forces(predictor)
    if options.fix_symmetry:
        symmetric = atoms.copy() if options.fix_cell else atoms  # FixSymmetry tidies the cell
        atoms.set_constraint(FixSymmetry(symmetric, SYMMETRY_TOLERANCE))
    pressure = options.pressure * GPa
    moving = atoms if options.fix_cell else FrechetCellFilter(atoms, scalar_pressure=pressure)
    settings = RelaxSettings(options.optimizer, options.fmax, options.steps)
    try:
        return _optimize(start, atoms, moving, settings)
    except (RuntimeError, np.linalg.LinAlgError) as error:  # a constraint that cannot be met
        raise InputError(f"the relaxation broke down: {one_line(error)}") from error


def _optimize(start: Atoms, atoms: Atoms, moving: object, settings: RelaxSettings) -> Relaxed:
    """`moving` is `atoms`, or a filter on them."""

    def check() -> None:
        check_runaway(atoms.get_potential_energy(), atoms.get_volume() / start.get_volume())

    check_size(atoms, settings.optimizer)
    optimizer = OPTIMIZERS[settings.optimizer](moving, logfile=None)
    optimizer.attach(check)
    with optimizer_threads(len(atoms)), warnings.catch_warnings():
        # The cell filter can draw this from SciPy at every step, for errors of 1e-13.
        warnings.filterwarnings("ignore", "logm result may be inaccurate")
        converged = bool(optimizer.run(fmax=settings.fmax, steps=settings.steps))
    check()
    end = moved_to(start, atoms.positions, atoms.cell.array)
    return Relaxed.between(start, end, atoms.get_potential_energy(), converged, optimizer.nsteps)
