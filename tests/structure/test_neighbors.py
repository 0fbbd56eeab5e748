import numpy as np
import pytest
from ase.build import make_supercell
from ase.neighborlist import neighbor_list
from hypothesis import given
from hypothesis import strategies as st
from support import random_crystal

from eform.structure import neighbors
from eform.structure.record import as_crystal


def in_order(first, second, vector, distance):
    rows = np.column_stack([first, second, vector, distance])
    return rows[np.lexsort(rows.round(6).T)]


@pytest.mark.parametrize("direct", [0, 10**9], ids=["tree", "direct"])
@given(st.integers(0, 10**6), st.tuples(*[st.booleans()] * 3), st.floats(1, 7))
def test_the_pairs_are_those_that_ase_finds(direct, seed, pbc, cutoff):
    atoms = make_supercell(random_crystal(seed), [[1, seed % 3, 0], [0, 1, 0], [0, 0, 2]])
    atoms.positions[0] += 3 * atoms.cell[1]
    atoms.pbc = pbc
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbors, "MAX_DIRECT_PAIRS", direct)
        found = neighbors.pairs_within(as_crystal(atoms), cutoff)
    expected = neighbor_list("ijDd", atoms, cutoff)
    np.testing.assert_allclose(in_order(*found), in_order(*expected), atol=1e-9)
