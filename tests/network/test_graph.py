from itertools import product

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, fcc111
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from support import random_crystal, salt

from eform import InputError
from eform.network.graph import build_graph
from eform.structure.neighbors import GraphSettings
from eform.structure.record import as_crystal
from eform.structure.symmetry import prototype


def brute_force(atoms, index, settings):
    """One atom's radius and the distances inside it, from every image and a scalar root search."""
    heights = 1 / np.linalg.norm(atoms.cell.reciprocal(), axis=1)
    reach = np.where(atoms.pbc, np.ceil(9 / heights).astype(int) + 1, 0)
    shifts = np.array(list(product(*(range(-n, n + 1) for n in reach)))) @ atoms.cell.array
    distances = np.linalg.norm(atoms.positions[:, None] + shifts - atoms.positions[index], axis=2)
    distances = np.sort(distances[distances > 1e-9])
    count = settings.neighbors + 1

    def excess(radius):
        x = np.clip((distances - radius) / settings.shell_width, 0, 1)
        inside = (1 - 10 * x**3 + 15 * x**4 - 6 * x**5).sum()
        return inside + count * (radius / settings.max_radius) ** 4 - count

    radius = brentq(excess, 0.01, settings.max_radius + 1e-9, xtol=1e-13)
    return radius, distances[distances < radius]


def assert_matches_brute_force(atoms, settings):
    graph = build_graph([as_crystal(atoms)], settings, dtype=torch.float64)
    for index in range(len(atoms)):
        radius, distances = brute_force(atoms, index, settings)
        ours = graph.vector[index].norm(dim=1).numpy()
        assert graph.radius[index].item() == pytest.approx(radius, abs=1e-8)
        np.testing.assert_allclose(np.sort(ours[ours < radius]), distances, atol=1e-9)
    return graph


@given(st.integers(0, 10**6), st.sampled_from([4, 12, 20]))
def test_neighbours_agree_with_brute_force(seed, neighbors):
    assert_matches_brute_force(random_crystal(seed), GraphSettings(neighbors))


@pytest.mark.parametrize(
    "atoms",
    [bulk("Cs", "bcc", 6.1), bulk("C"), bulk("Cu"), salt(), fcc111("Cu", (1, 1, 3), vacuum=0.5)],
    ids=["caesium", "diamond", "copper", "salt", "slab"],
)
def test_sparse_dense_tied_and_open_crystals_get_normal_graphs(atoms):
    graph = assert_matches_brute_force(atoms, GraphSettings())
    assert (graph.vector.norm(dim=2) < graph.radius[:, None]).sum(dim=1).min() >= 8


def test_orbits_share_a_node():
    graph = build_graph([as_crystal(salt().repeat(2))], GraphSettings(), symmetry=0.01)
    assert graph.numbers.tolist() == [11, 17]
    assert graph.weight.tolist() == [0.5, 0.5]


def test_a_prototype_does_not_depend_on_the_cell():
    assert prototype(as_crystal(bulk("Cu", cubic=True).repeat((1, 2, 1)))) == "Cu-225-1"
    assert prototype(as_crystal(bulk("Mg"))) == "Mg-194-2"


@pytest.mark.parametrize(
    ("atoms", "cause"),
    [
        (Atoms(), "0 atoms"),
        (Atoms("Cu", pbc=True), "no cell"),
        (Atoms("Cu", cell=[[3, 0, 0], [0, 3, 0], [3, 3, 0]], pbc=True), "degenerate"),
        (Atoms("Cu", cell=[0.36] * 3, pbc=True), "too dense"),
        (Atoms("Cu", [[np.nan, 0, 0]], cell=[3] * 3, pbc=True), "not a number"),
        (Atoms("X", cell=[3] * 3, pbc=True), "dummy"),
        (Atoms("NaCl", [[0, 0, 0], [4, 0, 0]], cell=[4] * 3, pbc=True), r"1 \(Na\) and 2 \(Cl\)"),
        (bulk("Cu").repeat(47), "100,000"),
    ],
)
def test_bad_geometry_is_refused(atoms, cause):
    with pytest.raises(InputError, match=cause):
        build_graph([as_crystal(atoms)], GraphSettings())
