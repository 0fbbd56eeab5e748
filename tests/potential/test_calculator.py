from dataclasses import replace

import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.build import bulk, fcc111, molecule
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.md import VelocityVerlet
from pymatgen.core import Lattice, Structure
from pymatgen.io.ase import AseAtomsAdaptor
from support import SMALL, random_crystal, random_model, random_network, salt

import eform
from eform.network import bases, forces
from eform.network.graph import build_graph
from eform.potential.file import save_model
from eform.structure.record import as_crystal

pytestmark = pytest.mark.filterwarnings("ignore::eform.OutOfDomainWarning")


@pytest.fixture
def attach(random_model_path):
    def attach(atoms, dtype="float64"):
        atoms = atoms.copy()
        atoms.calc = eform.Calculator(random_model_path, dtype=dtype)
        return atoms

    return attach


def ignore_the_radius(monkeypatch):
    """The control: forces that leave out how the neighbour radius moves."""
    right = forces.forces_and_virial
    monkeypatch.setattr(forces, "forces_and_virial", lambda g, v, r: right(g, v, 0 * r))


def derivative_error(atoms):
    assert atoms.get_stress().shape == (6,)
    force = atoms.get_forces() - calculate_numerical_forces(atoms, 1e-5)
    stress = atoms.get_stress() - calculate_numerical_stress(atoms, 1e-6)
    return max(np.abs(force).max(), np.abs(stress).max())


@pytest.mark.parametrize(
    "atoms",
    [random_crystal(1), random_crystal(2), bulk("Cu", a=3.4), bulk("ZnO", "wurtzite", 3.25, c=5.2)],
    ids=["triclinic", "another", "tied shells in strained Cu", "tied shells in ZnO"],
)
def test_derivatives_match_finite_differences(attach, monkeypatch, atoms):
    assert derivative_error(attach(atoms)) < 1e-7
    ignore_the_radius(monkeypatch)
    assert derivative_error(attach(atoms)) > 1e-5


def largest_jump(attach):
    """Carry one neighbour of a crowded atom out through its radius, in small steps."""
    atoms = attach(bulk("Cu", cubic=True).repeat(2))
    atoms.pbc, atoms.cell = False, [0, 0, 0]
    atoms += Atoms("O")
    graph, energies, pulls, inside = atoms.calc.predictor.model.graph, [], [], []
    path = np.linspace(1.8, 5.5, 150)
    for x in path:
        atoms.positions[-1] = (-x, 1.7, 1.9)
        energies.append(atoms.get_potential_energy())
        pulls.append(atoms.get_forces()[-1, 0])
        edges = build_graph([as_crystal(atoms)], graph)
        inside.append(int((edges.sender[:-1] == len(atoms) - 1).sum()))
    assert inside[0] > inside[-1]
    expected = np.diff(path) * (np.array(pulls[1:]) + pulls[:-1]) / 2
    return np.abs(np.diff(energies) - expected).max()


def test_the_energy_is_continuous_as_a_neighbour_crosses_the_radius(attach, monkeypatch):
    smooth = largest_jump(attach)
    monkeypatch.setattr(bases, "envelope", lambda distance, radius: (distance < radius).double())
    assert smooth < 1e-3 < 1e-2 < largest_jump(attach)


def energy_drift(atoms):
    atoms.set_velocities(np.random.default_rng(0).normal(scale=0.03, size=(len(atoms), 3)))
    dynamics, totals = VelocityVerlet(atoms, 0.5 * units.fs), []
    dynamics.attach(lambda: totals.append(atoms.get_total_energy()))
    dynamics.run(120)
    return np.ptp(totals)


def test_nve_conserves_energy(attach, monkeypatch):
    assert energy_drift(attach(salt())) < 2e-4
    ignore_the_radius(monkeypatch)
    assert energy_drift(attach(salt())) > 2e-3


def test_all_properties_agree_with_prediction_and_across_dtypes(attach, random_model_path):
    double, single = attach(random_crystal(1)), attach(random_crystal(1), "float32")
    energy = double.get_potential_energy()
    assert double.get_potential_energy(force_consistent=True) == energy
    assert double.get_potential_energies().sum() == pytest.approx(energy)
    inputs = [random_crystal(1), AseAtomsAdaptor.get_structure(random_crystal(1))]
    predicted = eform.load(random_model_path).predict(inputs)
    assert predicted == pytest.approx([energy / len(double)] * 2, abs=1e-5)
    np.testing.assert_allclose(single.get_forces(), double.get_forces(), atol=1e-3)


def test_an_isolated_atom_has_a_finite_energy_and_no_force(attach):
    atoms = attach(Atoms("H", cell=[100] * 3, pbc=True))
    assert np.isfinite(atoms.get_potential_energy())
    assert not atoms.get_forces().any()
    assert not atoms.get_stress().any()


@pytest.mark.parametrize("atoms", [molecule("H2O"), fcc111("Cu", (1, 1, 3), vacuum=2)])
def test_open_axes_have_no_images(attach, atoms):
    roomy, tight = atoms.copy(), atoms.copy()
    for copy, vacuum in ((roomy, 20), (tight, 2)):
        copy.center(vacuum, axis=np.flatnonzero(~atoms.pbc))
    energy = attach(atoms).get_potential_energy()
    assert attach(tight).get_potential_energy() == pytest.approx(energy, abs=1e-9)
    roomy.pbc = tight.pbc = True
    assert attach(roomy).get_potential_energy() == pytest.approx(energy, abs=1e-9)
    assert attach(tight).get_potential_energy() != pytest.approx(energy, abs=1e-3)


def test_a_molecule_without_a_cell_has_no_stress(attach):
    with pytest.raises(PropertyNotImplementedError):
        attach(molecule("H2O")).get_stress()


def test_an_unknown_element_is_named(attach):
    atoms = attach(salt())
    atoms.get_potential_energy()
    atoms.symbols[0] = "Ar"
    for _ in range(2):  # a second call must not answer with the old result
        with pytest.raises(eform.UnsupportedElementError, match="Ar"):
            atoms.get_potential_energy()


def test_a_charged_system_is_not_taken_for_the_neutral_one(attach):
    atoms = attach(molecule("OH"))
    atoms.info["charge"] = -1
    with pytest.raises(eform.InputError, match="only neutral"):
        atoms.get_potential_energy()
    atoms.info["charge"] = 0
    assert np.isfinite(atoms.get_potential_energy())


def test_a_disordered_site_is_named(random_model_path):
    alloy = Structure(Lattice.cubic(3), ["Fe", {"Fe": 0.5, "Ni": 0.5}], [[0] * 3, [0.5] * 3])
    with pytest.raises(eform.InputError, match="site 2 is disordered"):
        eform.load(random_model_path).predict([alloy])


def test_the_compiled_calculator_agrees_on_cells_of_any_size(tmp_path):
    network = random_network(replace(SMALL, blocks=1, degree=2))  # each layer takes long to compile
    save_model(replace(random_model(), network=network), path := tmp_path / "model.safetensors")
    compiled = eform.Calculator(path, dtype="float64", compile=True)
    for size in (2, 3, 5):
        atoms = bulk("NaCl", "rocksalt", 5.5).repeat((size, 1, 1))
        atoms.calc = eform.Calculator(path, dtype="float64")
        atoms.rattle(0.1, size)
        compiled.calculate(atoms)
        for name in ("energies", "forces", "stress"):
            assert compiled.results[name] == pytest.approx(atoms.calc.get_property(name, atoms))
    with torch.profiler.profile() as profile:
        compiled.calculate(atoms)
    assert any("Compiled" in event.name for event in profile.events())
