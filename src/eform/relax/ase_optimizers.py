"""Relax a crystal with one of ASE's optimisers, and any ASE calculator."""

import warnings

from ase import Atoms
from ase.constraints import FixAtoms, FixSymmetry
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS, FIRE, LBFGS
from ase.units import GPa
from threadpoolctl import threadpool_limits

from eform.errors import require
from eform.relax.constraints import SYMMETRY_TOLERANCE, starting_point
from eform.relax.options import RelaxOptions, check_runaway, check_size, moved_to
from eform.structure.record import Prediction

MODES = ("sp", "hydro", "full")
OPTIMIZERS = {"BFGS": BFGS, "FIRE": FIRE, "LBFGS": LBFGS}
MAX_SERIAL_ATOMS = 200  # above this, the Hessian is large enough to keep threads busy


def relax(start: Atoms, calculator: object, mode: str, options: RelaxOptions) -> Prediction:
    """Relax a copy of `start`: nothing (`sp`), the volume (`hydro`) or everything (`full`).

    It keeps any of ASE's constraints. ASE's `LBFGS` stands in for the default optimiser.
    """
    require(mode in MODES, f"unknown mode {mode!r}: choose from {', '.join(MODES)}")
    require(
        not (options.fix_symmetry and start.constraints),
        "only the default optimiser keeps both the symmetry and fixed coordinates",
    )
    atoms = starting_point(start, options)[0].copy()
    atoms.calc = calculator
    if mode == "sp":
        check_runaway(energy := atoms.get_potential_energy(), 1.0)
        return Prediction.relaxed(start, atoms.copy(), energy / len(atoms), True, 0)
    if mode == "hydro":  # the filter alone would still move the atoms
        atoms.set_constraint(FixAtoms(range(len(atoms))))
    elif options.fix_symmetry:
        symmetric = atoms.copy() if options.fix_cell else atoms  # FixSymmetry tidies the cell
        atoms.set_constraint(FixSymmetry(symmetric, SYMMETRY_TOLERANCE))
    strained = FrechetCellFilter(
        atoms, hydrostatic_strain=mode == "hydro", scalar_pressure=options.pressure * GPa
    )
    moving = atoms if options.fix_cell else strained

    def check() -> None:
        check_runaway(atoms.get_potential_energy(), atoms.get_volume() / start.get_volume())

    check_size(atoms, options)
    optimizer = OPTIMIZERS.get(options.optimizer, LBFGS)(moving, logfile=None)
    optimizer.attach(check)
    # Idle BLAS threads spin, and take the network's cores.
    threads = 1 if len(atoms) <= MAX_SERIAL_ATOMS else None
    with threadpool_limits(threads, "blas"), warnings.catch_warnings():
        # The cell filter can draw this from SciPy at every step, for errors of 1e-13.
        warnings.filterwarnings("ignore", "logm result may be inaccurate")
        converged = bool(optimizer.run(fmax=options.fmax, steps=options.steps))
    check()
    end, energy = moved_to(start, atoms.positions, atoms.cell.array), atoms.get_potential_energy()
    return Prediction.relaxed(start, end, energy / len(end), converged, optimizer.nsteps)
