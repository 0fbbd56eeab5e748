import warnings
from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase.build import bulk, fcc111, molecule, nanotube
from ase.cluster import FaceCenteredCubic, Icosahedron
from ase.optimize import BFGS
from ase.spacegroup import crystal
from support import FIXTURES, random_crystal, random_model, salt

import eform
from eform.data.folds import split_rows
from eform.data.table import CrystalTable, Row
from eform.potential import domain
from eform.potential.file import save_model
from eform.relax.batches import relax_all
from eform.relax.options import RelaxOptions
from eform.structure.record import as_crystal
from eform.training.calibration.fit import calibrate

GRAPHITE = crystal(
    "CC",
    [(0, 0, 0.25), (1 / 3, 2 / 3, 0.25)],
    spacegroup=194,
    cellpar=[2.47, 2.47, 8.7, 90, 90, 120],
)


@pytest.fixture(scope="module")
def calculator():
    return eform.Calculator("matbench")


def scaled(atoms, *factors):
    atoms = atoms.copy()
    atoms.set_cell(atoms.cell @ np.diag(np.broadcast_to(factors, 3)), scale_atoms=True)
    return atoms


@pytest.mark.parametrize(
    ("atoms", "note"),
    [
        (fcc111("Cu", (1, 1, 4), vacuum=6, periodic=True), domain.NOT_BULK),
        (molecule("H2O", vacuum=6, pbc=True), domain.NOT_BULK),
        (molecule("H2O"), domain.NOT_BULK),
        (scaled(salt(), 0.75), domain.TOO_DENSE),
        (scaled(salt(), 1.5), domain.TOO_OPEN),
        (scaled(bulk("Cu"), 1.89), domain.TOO_OPEN),  # bohr, read as Å
    ],
)
def test_matbench_warns_and_widens_its_error_bar_outside_its_domain(calculator, atoms, note):
    with pytest.warns(eform.OutOfDomainWarning, match=note):
        calculator.get_potential_energy(atoms)
    assert calculator.results["notes"] == (note,)
    assert calculator.results["std"] >= 0.15
    (found,) = calculator.predictor.assess([as_crystal(atoms)])
    assert (found.notes, found.std) == ((note,), calculator.results["std"])


def test_ordinary_crystals_get_no_warning(calculator):
    plain = [bulk(symbol) for symbol in ("Cu", "Si", "Cs", "C", "Fe", "Li", "W", "Mg")]
    with warnings.catch_warnings(action="error"):
        calculator.predictor.predict([*plain, salt().repeat(3), GRAPHITE, scaled(salt(), 0.95)])


def test_a_model_that_learnt_from_slabs_may_have_them():
    slab = as_crystal(fcc111("Cu", (1, 1, 4), vacuum=6, periodic=True))
    table = CrystalTable.from_rows([Row("slab", slab, 0.2)])
    calibration = calibrate(random_model(), table, split_rows(table.test_fold, "all", 0))
    assert eform.Predictor(random_model()).notes(slab)
    assert not eform.Predictor(replace(random_model(), calibration=calibration)).notes(slab)
    assert eform.load("universal").notes(slab)


def crushed_lithium():
    atoms = bulk("Li", cubic=True).repeat(2)
    atoms.set_distance(0, 1, 1.2)
    return atoms


def test_a_crushed_bond_is_out_of_domain_at_an_ordinary_volume():
    plutonium = as_crystal(bulk("Pu", "bcc", a=3.0))  # its bonds are 0.69 of the covalent length
    crushed, sound = eform.load("universal").assess([as_crystal(crushed_lithium()), plutonium])
    assert crushed.notes == (domain.TOO_CLOSE,) and crushed.std >= 0.15
    assert not domain.has_crushed_bond(plutonium) and domain.TOO_CLOSE not in sound.notes


def test_a_relaxation_through_ase_that_ends_in_a_false_minimum_gets_a_note():
    atoms = ase.io.read(FIXTURES / "Li3Pd_false_minimum.extxyz")
    atoms.rattle(0.02, seed=0)
    atoms.calc = eform.Calculator()
    with pytest.warns(eform.OutOfDomainWarning, match=domain.TOO_CLOSE):
        assert BFGS(atoms, logfile=None).run(fmax=0.1, steps=50)
    assert atoms.calc.results["notes"] == (domain.TOO_CLOSE,)


def test_a_model_that_learnt_crushed_bonds_may_have_them():
    crushed = as_crystal(crushed_lithium())
    table = CrystalTable.from_rows([Row("crushed", crushed, 0.2)])
    calibration = calibrate(random_model(), table, split_rows(table.test_fold, "all", 0))
    assert eform.Predictor(random_model()).notes(crushed) == (domain.TOO_CLOSE,)
    assert not eform.Predictor(replace(random_model(), calibration=calibration)).notes(crushed)


def test_each_ytterbium_compound_has_a_note(calculator):
    oxide, metal = as_crystal(bulk("YbO", "rocksalt", 4.8)), as_crystal(bulk("Yb"))
    assert [one.notes for one in calculator.predictor.assess([oxide, metal])] == [
        (domain.YTTERBIUM,),
        (),
    ]
    with pytest.warns(eform.OutOfDomainWarning, match="Yb_2"):
        calculator.get_potential_energy(oxide.to_atoms())


def opened(atoms, pbc=False):
    atoms = atoms.copy()
    atoms.pbc = pbc
    return atoms


@pytest.mark.parametrize(
    "atoms",
    [
        *(opened(bulk(symbol)) for symbol in ("Cu", "Cs", "Si", "Mg")),
        opened(salt().repeat(2), [True, True, False]),
        opened(GRAPHITE),
        *(opened(random_crystal(seed)) for seed in range(4)),
    ],
)
def test_a_forgotten_pbc_is_refused(calculator, atoms):
    for _ in range(2):
        with pytest.raises(eform.InputError, match="set pbc=True"):
            calculator.get_potential_energy(atoms)
    with pytest.raises(eform.InputError, match="set pbc=True"):
        calculator.predictor.predict(atoms)
    assert "set pbc=True" in str(calculator.predictor.assess([as_crystal(atoms)])[0])


@pytest.mark.filterwarnings("ignore::eform.OutOfDomainWarning")
@pytest.mark.parametrize(
    "atoms",
    [
        molecule("C6H6", vacuum=2),
        molecule("C6H6", cell=[1, 1, 1]),
        fcc111("Cu", (2, 2, 3)),
        fcc111("Cu", (2, 2, 3), vacuum=2),
        FaceCenteredCubic("Cu", [(1, 0, 0), (1, 1, 1)], [3, 2]),
        Icosahedron("Cu", 2),
        nanotube(4, 0, vacuum=3),
    ],
)
def test_molecules_slabs_wires_and_clusters_are_not_taken_for_that(calculator, atoms):
    bare = atoms.copy()
    bare.cell[~bare.pbc] = 0
    energy = calculator.get_potential_energy(bare)
    assert calculator.get_potential_energy(atoms) == pytest.approx(energy, abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_a_shift_or_a_wrap_is_no_change_but_a_large_strain_is(seed):
    start = random_crystal(seed)
    shifted = scaled(start, 1.05)
    shifted.translate([3.1, -2, 7])
    shifted.wrap()
    notes = [
        domain.relaxed_elsewhere(as_crystal(start), as_crystal(end))
        for end in (shifted, scaled(start, 1.2), scaled(start, 1.25, 0.8, 1))
    ]
    assert notes[0] is None
    assert "volume changed by +73%" in notes[1]
    assert "one direction grew by 56%" in notes[2]


def test_atoms_that_left_their_sites_are_a_change():
    end = salt()
    end.positions[end.numbers == 11] += 1.41  # zinc blende
    assert "atoms moved" in domain.relaxed_elsewhere(as_crystal(salt()), as_crystal(end))


def test_a_model_of_energies_alone_gives_no_forces_unless_asked_to(tmp_path):
    save_model(replace(random_model(), provenance={}), tmp_path / "model")
    atoms = random_crystal(1)
    atoms.calc = eform.Calculator(tmp_path / "model")
    energy = atoms.get_potential_energy()
    for ask in (
        atoms.get_forces,
        atoms.get_stress,
        lambda: atoms.get_properties(["forces"]),
        lambda: next(relax_all(atoms.calc.predictor, [atoms], RelaxOptions())),
    ):
        with pytest.raises(eform.InputError, match=r"energies alone.*experiment=relax"):
            ask()
    atoms.calc.set(untrained_forces=True)
    assert atoms.get_forces().any() and atoms.get_potential_energy() == pytest.approx(energy)
