import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from hypothesis import given
from hypothesis import strategies as st

from eform.errors import InputError
from eform.structure.checks import check_geometry
from eform.structure.record import as_crystal


def needle(count):
    positions = [(0, 0, 0.11 * index) for index in range(count)]
    return Atoms(f"Si{count}", positions, cell=[0.11, 0.11, 1e5], pbc=True)


def clump(pbc, cell=(70, 70, 70)):
    """Fractional coordinates that were taken for Cartesian ones."""
    return Atoms("Si20000", np.random.default_rng(0).random((20_000, 3)), cell=cell, pbc=pbc)


@pytest.mark.parametrize(
    "atoms",
    [
        needle(5),
        needle(200),
        clump(True),
        clump(False),
        clump([True, True, False]),
        clump(True, [[70, 0, 0], [7000, 70, 0], [7000, 7000, 70]]),
    ],
)
def test_a_crowd_in_a_roomy_cell_is_refused_before_any_search(atoms):
    with pytest.raises(InputError, match="too dense in one place"):
        check_geometry(as_crystal(atoms))


@given(st.lists(st.integers(-9, 9), min_size=3, max_size=3), st.integers(1, 7), st.booleans())
def test_squeezed_diamond_passes_in_any_cell_until_it_is_a_clump(shear, repeats, periodic):
    atoms = bulk("C", a=2.6) * repeats
    atoms.cell = [[1, 0, 0], [shear[0], 1, 0], [shear[1], shear[2], 1]] @ atoms.cell.array
    atoms.pbc = periodic
    check_geometry(as_crystal(atoms))
    atoms += Atoms("H3000", np.full((3000, 3), 0.123))
    with pytest.raises(InputError, match="too dense"):
        check_geometry(as_crystal(atoms))


def test_a_slab_passes():
    assert check_geometry(as_crystal(fcc111("Cu", (8, 8, 4)))) is None
