import numpy as np
import pytest
import torch
from ase.build import bulk, make_supercell
from ase.spacegroup import crystal
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support import random_crystal, random_model, salt

from eform import Predictor
from eform.data.packing import pad
from eform.network.eform import energy_per_atom, network_inputs
from eform.network.graph import CrystalGraph, find_nodes, graph_arrays
from eform.structure.record import as_crystal

PREDICTOR = Predictor(random_model(), dtype="float64")
NETWORK = random_model().network.double()


def rotated(atoms, rng):
    matrix = -Rotation.random(rng=rng).as_matrix()
    atoms.set_cell(atoms.cell @ matrix, scale_atoms=True)
    return atoms


def translated(atoms, rng):
    atoms.translate(rng.normal(scale=5, size=3))
    atoms.positions[0] += 3 * atoms.cell[1]
    return atoms


CHANGES = {
    "rotation and inversion": rotated,
    "translation": translated,
    "permutation": lambda atoms, rng: atoms[rng.permutation(len(atoms))],
    "supercell": lambda atoms, rng: atoms.repeat(2),
    "sheared cell": lambda atoms, rng: make_supercell(atoms, [[1, 7, -5], [0, 1, 4], [0, 0, 1]]),
}


@pytest.mark.parametrize("change", CHANGES)
@given(st.integers(0, 10**6))
def test_the_energy_is_invariant(change, seed):
    atoms = random_crystal(seed)
    changed = CHANGES[change](atoms.copy(), np.random.default_rng(seed))
    strained = atoms.copy()
    strained.set_cell(atoms.cell * 0.97, scale_atoms=True)
    before, after, control = PREDICTOR.predict([atoms, changed, strained])
    assert after == pytest.approx(before, abs=1e-9)
    assert abs(control - before) > 1e-7


@pytest.mark.parametrize(
    "atoms",
    [
        salt(),
        bulk("ZnO", "wurtzite", 3.25, c=5.2),
        crystal(["Ti", "O"], [(0, 0, 0), (0.3, 0.3, 0)], spacegroup=136, cellpar=[4.6, 4.6, 2.95]),
    ],
)
def test_orbits_agree_with_the_full_cell(atoms):
    nodes = find_nodes(as_crystal(atoms), PREDICTOR.model.graph, symmetry=0.01)
    assert len(nodes.numbers) == 2 < len(atoms)
    graph = CrystalGraph.from_arrays(graph_arrays([nodes], PREDICTOR.model.graph), torch.float64)
    energy = energy_per_atom(NETWORK(*network_inputs(graph), 1), graph)
    assert energy.tolist() == pytest.approx(PREDICTOR.predict(atoms), abs=1e-9)


def test_neither_padding_nor_other_crystals_change_an_energy():
    structures, settings = [random_crystal(seed) for seed in range(4)], PREDICTOR.model.graph
    arrays = graph_arrays([find_nodes(as_crystal(a), settings) for a in structures], settings)
    graph = CrystalGraph.from_arrays(pad(arrays, 40, 6), torch.float64)
    together = energy_per_atom(NETWORK(*network_inputs(graph), 6), graph)
    alone = [PREDICTOR.predict(atoms)[0] for atoms in structures]
    assert together.tolist() == pytest.approx([*alone, 0, 0], abs=1e-10)
