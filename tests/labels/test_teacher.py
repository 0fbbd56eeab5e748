"""The fast teacher, on small random weights. labels/teacher/check.py compares it with Nequix."""

import json

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from scipy.spatial.transform import Rotation

from labels.teacher import FastNequix
from labels.teacher.weights import layer_shapes

CONFIG = {
    "atomic_numbers": [1, 8, 14],
    "cutoff": 4.0,
    "hidden_irreps": "32x0e + 16x1o + 16x2e",
    "lmax": 2,
    "n_layers": 3,
    "radial_basis_size": 4,
    "radial_mlp_layers": 1,
    "radial_polynomial_p": 6.0,
    "avg_n_neighbors": 1.0,
    "index_weights": False,
    "layer_norm": True,
    "scale": 2.0,
    "shift": -1.0,
}


def array_shapes():
    yield (3,)
    for shape in layer_shapes(CONFIG):
        messages = [sum(shape.senders(degree)) for degree in range(len(shape.outputs))]
        yield from [(4, 8), (8, sum(messages))]
        yield from zip(shape.inputs, shape.inputs, strict=True)
        yield from zip(messages, shape.ungated, strict=True)
        yield from zip(shape.inputs, shape.ungated, strict=False)
        yield from shape.ungated
    yield (32, 1)


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    rng = np.random.default_rng(0)
    path = tmp_path_factory.mktemp("teacher") / "random.nqx"
    with path.open("wb") as file:
        file.write(json.dumps(CONFIG).encode() + b"\n")
        for shape in array_shapes():
            np.save(file, rng.normal(size=shape).astype(np.float32))
    return FastNequix(path)


@pytest.fixture
def crystal(teacher):
    cell = [[3.4, 0.2, 0.0], [0.5, 3.1, 0.3], [0.1, -0.4, 3.7]]
    sites = [[0, 0, 0], [0.45, 0.1, 0.3], [0.2, 0.6, 0.7], [1.7, 0.55, 0.1]]
    return Atoms("SiO2H", scaled_positions=sites, cell=cell, pbc=True, calculator=teacher)


def test_forces_and_stress_are_the_slopes_of_the_energy(crystal):
    forces, stress = crystal.get_forces(), crystal.get_stress()
    assert np.abs(forces).max() > 0.05
    slopes = calculate_numerical_forces(crystal, 2e-3), calculate_numerical_stress(crystal, 1e-3)
    for exact, slope in zip((forces, stress), slopes, strict=True):
        np.testing.assert_allclose(exact, slope, atol=3e-3 * np.abs(exact).max())


def test_a_rotated_and_mirrored_supercell_gives_the_same_results(teacher, crystal):
    turn = -Rotation.random(random_state=1).as_matrix()
    other = crystal.repeat((3, 1, 1))
    other.set_cell(other.cell @ turn, scale_atoms=True)
    results = teacher.evaluate(other)
    assert results["energy"] == pytest.approx(3 * crystal.get_potential_energy(), abs=1e-4)
    expected = np.tile(crystal.get_forces() @ turn, (3, 1))
    np.testing.assert_allclose(results["forces"], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["H", "H2O"])
def test_a_molecule_needs_no_cell(teacher, name):
    free, boxed = (
        teacher.evaluate(molecule(name)),
        teacher.evaluate(molecule(name, vacuum=5, pbc=True)),
    )
    assert "stress" not in free
    assert free["energy"] == pytest.approx(boxed["energy"], abs=1e-5)
    np.testing.assert_allclose(free["forces"], boxed["forces"], atol=1e-5)


@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        (Atoms("Fe"), "does not know Fe"),
        (Atoms("H2"), "same place"),
        (Atoms("H", [[np.nan, 0, 0]]), "finite"),
    ],
)
def test_bad_atoms_are_refused(teacher, atoms, message):
    with pytest.raises(ValueError, match=message):
        teacher.evaluate(atoms)
