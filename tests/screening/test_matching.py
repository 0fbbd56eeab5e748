import numpy as np
from ase.build import bulk, make_supercell
from hypothesis import given, settings
from hypothesis import strategies as st
from support import random_crystal

from eform.screening.matching import Shape
from eform.structure.record import as_crystal


def matches(atoms, others):
    return list(Shape(as_crystal(atoms)).matches([Shape(as_crystal(other)) for other in others]))


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_a_crystal_matches_itself_in_any_cell_and_at_any_volume(seed):
    atoms, rng = random_crystal(seed), np.random.default_rng(seed)
    other = make_supercell(atoms, [[1, 1, 0], [0, 2, 0], [0, 1, 1]])
    other = other[rng.permutation(len(other))]
    other.rotate(rng.uniform(0, 360), rng.normal(size=3), rotate_cell=True)
    other.translate(rng.normal(size=3))
    other.set_cell(other.cell * rng.uniform(0.95, 1.05), scale_atoms=True)
    assert matches(atoms, [other]) == [0]


def test_polymorphs_differ_even_with_the_same_neighbours():
    forms = [bulk("Cu", form, a) for form, a in (("fcc", 3.6), ("hcp", 2.55), ("bcc", 2.86))]
    assert [matches(atoms, forms) for atoms in forms] == [[0], [1], [2]]
