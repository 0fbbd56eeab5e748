import numpy as np
import pytest
from ase.build import bulk, fcc111, molecule
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.spacegroup import crystal
from support import random_crystal, salt

import eform
from eform.data.corpus import matcalc_corpus
from eform.potential import dispersion
from eform.potential.model_source import ModelSource
from eform.relax.batches import relax_all
from eform.relax.options import RelaxOptions

DFTD3 = pytest.importorskip("dftd3.ase").DFTD3
pytestmark = pytest.mark.filterwarnings("ignore::eform.OutOfDomainWarning")


@pytest.fixture(scope="module")
def calculators():
    return eform.Calculator(dispersion="d3"), eform.Calculator()


@pytest.mark.parametrize(
    "atoms", [random_crystal(1), molecule("C6H6"), fcc111("Cu", (1, 1, 3), vacuum=6)]
)
def test_it_adds_what_the_package_gives(calculators, atoms):
    theirs = DFTD3(method="pbe", damping="d3bj")
    boxed = atoms.copy()
    boxed.center(40, axis=np.flatnonzero(~atoms.pbc))
    boxed.pbc = True
    for name in ("energy", "forces", "stress")[: 2 + atoms.pbc.all()]:
        added, plain = (one.get_property(name, atoms) for one in calculators)
        np.testing.assert_allclose(added - plain, theirs.get_property(name, boxed), atol=1e-6)


def test_forces_and_stress_stay_the_energys_derivatives(random_model_path):
    atoms = bulk("NaCl", "rocksalt", 5.5)
    atoms.rattle(0.2, 1)
    atoms.calc = eform.Calculator(random_model_path, dtype="float64", dispersion="d3")
    assert atoms.get_forces() == pytest.approx(calculate_numerical_forces(atoms, 1e-5), abs=1e-4)
    assert atoms.get_stress() == pytest.approx(calculate_numerical_stress(atoms, 1e-6), abs=1e-4)


@pytest.mark.parametrize("scale", ["total", "mp2019", "mp2020"])
def test_predict_and_the_calculator_agree(scale):
    energy = eform.Calculator(scale=scale, dispersion="d3").get_potential_energy(salt())
    assert eform.load(dispersion="d3").predict(salt(), scale) == pytest.approx([energy / 8])


def test_a_formation_energy_starts_from_elements_with_dispersion():
    copper = min(
        (one for one in matcalc_corpus().polymorphs if one.element == "Cu"), key=lambda p: p.energy
    ).crystal
    added, plain = eform.load(dispersion="d3"), eform.load()
    assert added.predict(copper) == pytest.approx(plain.predict(copper), abs=1e-4)
    assert added.predict(copper, "total") < plain.predict(copper, "total") - 0.3


def test_it_binds_layers():
    sites, cell = [(1 / 3, 2 / 3, 1 / 4), (1 / 3, 2 / 3, 0.62)], [3.16, 3.16, 12.3, 90, 90, 120]
    layers = crystal(["Mo", "S"], sites, spacegroup=194, cellpar=cell)
    ((_, bound),), ((_, loose),) = (
        relax_all(ModelSource(dispersion=kind).predictor, [layers], RelaxOptions())
        for kind in ("d3", None)
    )
    assert bound.atoms.cell[2, 2] == pytest.approx(12.3, rel=0.04)
    assert loose.atoms.cell[2, 2] > bound.atoms.cell[2, 2] + 0.4


def test_what_cannot_be_added_is_named(monkeypatch):
    with pytest.raises(eform.InputError, match="must be d3"):
        eform.Calculator(dispersion="d4")
    monkeypatch.setattr(dispersion, "find_spec", lambda name: None)
    with pytest.raises(eform.InputError, match="pip install dftd3"):
        eform.load(dispersion="d3")
