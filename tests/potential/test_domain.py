import warnings
from dataclasses import replace

import numpy as np
import pytest
from ase.build import bulk, fcc111, molecule
from ase.spacegroup import crystal
from support import random_crystal, random_model, salt

import eform
from eform.data.folds import split_rows
from eform.data.table import CrystalTable, Row
from eform.potential import domain
from eform.potential.file import save_model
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
    ("atoms", "doubt"),
    [
        (fcc111("Cu", (1, 1, 4), vacuum=6, periodic=True), domain.NOT_BULK),
        (molecule("H2O", vacuum=6, pbc=True), domain.NOT_BULK),
        (molecule("H2O"), domain.NOT_BULK),
        (scaled(salt(), 0.75), domain.TOO_DENSE),
        (scaled(salt(), 1.5), domain.TOO_OPEN),
        (scaled(bulk("Cu"), 1.89), domain.TOO_OPEN),  # bohr, read as Å
    ],
)
def test_matbench_warns_where_it_is_out_of_its_depth(calculator, atoms, doubt):
    with pytest.warns(domain.OutOfDepthWarning, match=doubt):
        calculator.get_potential_energy(atoms)


def test_ordinary_crystals_get_no_warning(calculator):
    plain = [bulk(symbol) for symbol in ("Cu", "Si", "Cs", "C", "Fe", "Li", "W", "Mg")]
    with warnings.catch_warnings(action="error"):
        calculator.predictor.predict([*plain, salt().repeat(3), GRAPHITE, scaled(salt(), 0.95)])


def test_a_model_that_learnt_from_slabs_or_forces_may_have_them():
    slab = as_crystal(fcc111("Cu", (1, 1, 4), vacuum=6, periodic=True))
    table = CrystalTable.from_rows([Row("slab", slab, 0.2)])
    calibration = calibrate(random_model(), table, split_rows(table.test_fold, "all", 0))
    assert eform.Predictor(random_model()).doubts(slab)
    assert not eform.Predictor(replace(random_model(), calibration=calibration)).doubts(slab)
    model = replace(random_model(), provenance={"relaxes": True, "forces": True})
    assert not eform.Predictor(model).doubts(slab)


@pytest.mark.parametrize("seed", range(5))
def test_a_shift_or_a_wrap_is_no_change_but_a_large_strain_is(seed):
    start = random_crystal(seed)
    shifted = scaled(start, 1.05)
    shifted.translate([3.1, -2, 7])
    shifted.wrap()
    notes = [
        domain.changed_beyond_recognition(as_crystal(start), as_crystal(end))
        for end in (shifted, scaled(start, 1.2), scaled(start, 1.25, 0.8, 1))
    ]
    assert notes[0] is None
    assert "volume changed by +73%" in notes[1]
    assert "one direction grew by 56%" in notes[2]


def test_atoms_that_left_their_sites_are_a_change():
    end = salt()
    end.positions[end.numbers == 11] += 1.41  # zinc blende
    assert "atoms moved" in domain.changed_beyond_recognition(as_crystal(salt()), as_crystal(end))


def test_the_warning_about_forces_survives_an_earlier_energy(tmp_path):
    save_model(replace(random_model(), provenance={}), tmp_path / "model")
    atoms = salt()
    atoms.calc = eform.Calculator(tmp_path / "model")
    with warnings.catch_warnings(action="error"):
        atoms.get_potential_energy()
    with pytest.warns(UserWarning, match="energies alone"):
        atoms.get_forces()
