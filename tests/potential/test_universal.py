"""`universal` and `fast` on cases that users try first. The values are PBE's."""

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import add_adsorbate, bcc110, bulk, fcc111, molecule
from support import NOBLE_GASES

import eform
from eform.potential import named

pytestmark = pytest.mark.filterwarnings("ignore::eform.OutOfDomainWarning")


@pytest.fixture(scope="module", params=[None, "fast"])
def calculator(request):
    return eform.Calculator(request.param)


def gas(name, calculator):
    return calculator.get_potential_energy(molecule(name, vacuum=7.0, pbc=True))


def test_it_knows_the_noble_gases(calculator):
    model = calculator.predictor
    assert len(model.model.elements) == 89
    assert set(model.model.elements) >= NOBLE_GASES - {86}
    assert model.predict(bulk("Ar", a=5.95))[0] == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize(("fuel", "product", "pbe"), [("H2", "H2O", -2.51), ("CO", "CO2", -3.28)])
def test_gases_burn_with_pbes_heat(calculator, fuel, product, pbe):
    heat = gas(product, calculator) - gas(fuel, calculator) - gas("O2", calculator) / 2
    assert heat == pytest.approx(pbe, abs=0.3)


@pytest.mark.parametrize(
    ("face", "metal", "a", "hollow", "carbon_height"),
    [
        (fcc111, "Ni", 3.52, "fcc", 1.75),
        (bcc110, "Fe", 2.83, "hollow", 1.77),
        (bcc110, "W", 3.19, "hollow", 2.0),
    ],
)
def test_oxygen_and_co_bind_to_the_metals_with_u(calculator, face, metal, a, hollow, carbon_height):
    slab = face(metal, (2, 2, 3), a=a, vacuum=7.0, periodic=True)
    for adsorbate, site, height, free in (
        ("O", hollow, 1.15, gas("O2", calculator) / 2),
        (Atoms("CO", [(0, 0, 0), (0, 0, 1.15)]), "ontop", carbon_height, gas("CO", calculator)),
    ):
        add_adsorbate(covered := slab.copy(), adsorbate, height, site)
        added = calculator.get_potential_energy(covered) - calculator.get_potential_energy(slab)
        assert -5 < added - free < -1


def test_caesium_has_a_minimum(calculator):
    cells = [bulk("Cs", "bcc", a=np.cbrt(2 * 117.0 * scale)) for scale in (0.85, 1.15)]
    pressed, stretched = (-calculator.get_stress(cell)[0] / units.GPa for cell in cells)
    assert pressed > 0 > stretched


def test_nickel_prefers_fcc():
    calculator = eform.Calculator()
    hcp = bulk("Ni", "hcp", a=3.52 / np.sqrt(2))
    energies = [calculator.get_potential_energy(one) / len(one) for one in (bulk("Ni"), hcp)]
    assert energies[0] < energies[1]


def test_fast_follows_universal_in_a_hot_crystal():
    atoms = bulk("MgO", "rocksalt", 4.25, cubic=True) * 2
    atoms.rattle(0.15, seed=0)
    student, teacher = eform.Calculator("fast"), eform.Calculator()
    gap = student.get_potential_energy(atoms) - teacher.get_potential_energy(atoms)
    assert abs(gap) < 0.02 * len(atoms)
    forces = teacher.get_forces(atoms)
    assert np.abs(student.get_forces(atoms) - forces).mean() < 0.1 * np.abs(forces).mean()


def test_work_that_began_with_the_first_universal_goes_on_with_it():
    path = named.find_named(None, named.FIRST_UNIVERSAL)
    assert named.file_hash(path) == named.FIRST_UNIVERSAL
    assert path != named.find_named(None)
