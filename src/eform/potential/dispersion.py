"""Grimme's D3 dispersion for PBE, through the `dftd3` package.

It has Becke–Johnson damping and no three-body term, like VASP's `IVDW = 12`.
"""

from importlib.util import find_spec

import numpy as np
from ase.geometry import complete_cell
from ase.units import Bohr, Hartree

from eform.errors import require
from eform.potential.reference_data import by_number
from eform.potential.target import Target
from eform.structure.record import MAX_ATOMIC_NUMBER, Crystal, Prediction

VACUUM = 60.0  # Å


def check_dispersion(dispersion: str | None, target: Target) -> str | None:
    if dispersion is None:
        return None
    require(str(dispersion).lower() == "d3", f"dispersion must be d3 or None, not {dispersion!r}")
    target.require_energy("dispersion")
    require(bool(find_spec("dftd3")), "dispersion needs the dftd3 package: pip install dftd3")
    return "d3"


def d3(crystal: Crystal, forces: bool = False) -> dict[str, np.ndarray]:
    """`energy` and, if asked for, `gradient` and `virial`, in atomic units."""
    from dftd3.interface import DispersionModel, RationalDampingParam

    # The package repeats a slab along its open axis too, so that gets a vacuum past its reach.
    cell = complete_cell(crystal.cell * crystal.pbc[:, None])
    cell[~crystal.pbc] *= np.linalg.norm(np.ptp(crystal.positions, axis=0)) + VACUUM
    periodic = np.full(3, crystal.pbc.any())
    model = DispersionModel(crystal.numbers, crystal.positions / Bohr, cell / Bohr, periodic)
    return dict(model.get_dispersion(RationalDampingParam(method="pbe", atm=False), forces))


def add_dispersion(prediction: Prediction, crystal: Crystal, scale: str | None) -> None:
    """The atoms share the dispersion energy equally."""
    found = d3(crystal, prediction.forces is not None)
    added = Hartree * float(found["energy"]) / len(crystal)
    added += dispersion_offsets("total", scale)[crystal.numbers]
    prediction.energies = prediction.energies + added
    prediction.value += float(np.mean(added))
    if prediction.forces is not None:
        prediction.forces = prediction.forces - Hartree / Bohr * found["gradient"]
        prediction.virial = prediction.virial + Hartree * found["virial"]


def dispersion_offsets(source: str | None, target: str | None) -> np.ndarray:
    """By atomic number, in eV: a formation energy starts from elements that have dispersion too."""
    sign = (source in ("mp2019", "mp2020")) - (target in ("mp2019", "mp2020"))
    return sign * np.nan_to_num(by_number("d3")) if sign else np.zeros(MAX_ATOMIC_NUMBER + 1)
