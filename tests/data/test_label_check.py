"""Labels against a model's predictions. EMT gives both; the model's are bent, as a real one's."""

import re
from dataclasses import replace

import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.stress import voigt_6_to_full_3x3_stress
from ase.units import Bohr, GPa, Hartree

from eform import InputError
from eform.data.label_check import MOST_FRAMES, compare_with_model, sample_rows
from eform.data.settings import DataSettings
from eform.data.table import CrystalTable, Row
from eform.structure.record import Prediction, as_crystal

SETTINGS = DataSettings("file", "frames.extxyz", None, frames=True)


def predicted(row, energy, forces, stress):
    return Prediction(value=energy, forces=forces, virial=stress * row.crystal.volume)


@pytest.fixture(scope="module")
def honest():
    rng, rows, predictions = np.random.default_rng(0), [], []
    for index in range(24):
        atoms = bulk("Cu", a=3.7, cubic=True) * (1 + index % 2, 1, 1)
        atoms.symbols[: 1 + index % 3] = "Au"
        atoms.set_cell(atoms.cell @ (np.eye(3) + rng.normal(0, 0.02, (3, 3))), scale_atoms=True)
        atoms.rattle(rng.uniform(0.03, 0.15), rng=rng)
        atoms.calc = EMT()
        energy, forces = atoms.get_potential_energy() / len(atoms), atoms.get_forces()
        stress = atoms.get_stress(voigt=False)
        rows.append(Row(str(index), as_crystal(atoms), energy - 3.5, None, forces, stress))
        bent = [0.8 * one + rng.normal(0, 0.1 * one.std(), one.shape) for one in (forces, stress)]
        predictions.append(predicted(rows[-1], 0.9 * energy + rng.normal(0, 0.003), *bent))
    return CrystalTable.from_rows(rows), predictions


def compare(honest, change, settings=SETTINGS, same_scale=False):
    table, predictions = honest
    changed = replace(table, **change(table))
    return compare_with_model(changed, range(len(table)), predictions, settings, same_scale)


def gold(table):
    return table.compositions(np.arange(len(table)))[:, 79] / table.sizes


def noise(like, size):
    return np.random.default_rng(1).normal(0, size, like.shape)


@pytest.mark.parametrize(
    "change",
    [
        lambda t: {},
        lambda t: {"labels": t.labels - 45_000 - 473_000 * gold(t)},
        lambda t: {"stress": 1.4 * t.stress + 8 * GPa * np.eye(3), "forces": 1.5 * t.forces},
        lambda t: {"stress": t.stress - 8 * GPa * np.eye(3), "labels": 0.5 * t.labels},
        lambda t: {"stress": noise(t.stress, 1e-5), "forces": noise(t.forces, 1e-3)},
        lambda t: {
            "forces": t.forces + noise(t.forces, 2),
            "labels": t.labels + noise(t.labels, 0.3),
        },
        lambda t: {"forces": None, "stress": np.full_like(t.stress, np.nan)},
    ],
    ids=["same", "all-electron", "stiffer", "softer", "relaxed", "strange", "energies"],
)
def test_honest_labels_pass(honest, change):
    assert "energy, meV/atom" in compare(honest, change)


def in_vasps_order(table):
    six = table.stress.reshape(-1, 9)[:, [0, 4, 8, 1, 5, 2]]
    return {"stress": voigt_6_to_full_3x3_stress(six)}


def virials(table):
    return {"stress": -table.stress * np.linalg.det(table.cells)[:, None, None]}


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        (lambda t: {"stress": -10 * t.stress / GPa}, "data.stress_unit=kbar data.stress_sign=-1"),
        (lambda t: {"stress": t.stress / GPa}, "set data.stress_unit=GPa."),
        (lambda t: {"stress": -1e4 * t.stress / GPa}, "data.stress_unit=bar"),
        (lambda t: {"stress": -t.stress}, "set data.stress_sign=-1"),
        (lambda t: {"stress": noise(t.stress, 5)}, "far too large: set data.stress_unit"),
        (lambda t: {"stress": np.r_[1602 * t.stress[:1], t.stress[1:]]}, "stress_unit=kbar"),
        (virials, "data.virial"),
        (in_vasps_order, "data.stress_order=vasp"),
        (lambda t: {"forces": -t.forces}, "set data.forces_sign=-1"),
        (lambda t: {"forces": t.forces * Bohr / Hartree}, "hartree/bohr"),
        (lambda t: {"forces": np.r_[-t.forces[:36], t.forces[36:]]}, "data.forces_sign=-1"),
        (lambda t: {"labels": t.labels / Hartree}, "data.energy_unit=hartree"),
        (lambda t: {"labels": t.labels * 1000}, "data.energy_unit=meV"),
        (lambda t: {"labels": t.labels / t.sizes}, "data.per_cell=false"),
        (lambda t: {"labels": t.labels - 9 * (np.arange(24) > 17)}, "no common zero"),
    ],
)
def test_a_wrong_unit_sign_or_zero_names_its_setting(honest, change, remedy):
    with pytest.raises(InputError, match=re.escape(remedy)):
        compare(honest, change)


def test_the_remedy_counts_the_settings_in_force(honest):
    stated = replace(SETTINGS, stress_unit="GPa", stress_sign=-1)
    with pytest.raises(InputError, match=r"data.stress_unit=kbar data.stress_sign=1"):
        compare(honest, lambda t: {"stress": -10 * t.stress}, stated)


def test_cells_energies_are_told_to_be_divided_unless_they_are(honest):
    for per_cell in (False, True):
        with pytest.raises(InputError) as caught:
            compare(
                honest,
                lambda t: {"labels": t.labels * t.sizes},
                replace(SETTINGS, per_cell=per_cell),
            )
        assert ("data.per_cell=true" in str(caught.value)) != per_cell


def test_enthalpies_are_no_energies(honest):
    def enthalpies(table):
        pressure = -np.trace(table.stress, axis1=1, axis2=2) / 3
        return {"labels": table.labels + pressure * np.linalg.det(table.cells) / table.sizes}

    with pytest.raises(InputError, match=r"they are enthalpies.*data\.pressure"):
        compare(honest, enthalpies)


def test_total_energies_are_not_on_a_formation_scale(honest):
    stated = replace(SETTINGS, scale="mp2020")
    assert compare(honest, lambda t: {"labels": t.labels + 3.4}, stated, same_scale=True)
    with pytest.raises(InputError, match=r"from the scale mp2020: set data.scale=total"):
        compare(honest, lambda t: {}, stated, same_scale=True)


def test_the_table_gives_mean_absolute_differences(honest):
    table, _ = honest
    exact = [predicted(r, r.label, r.forces + 0.25, r.stress) for r in map(table.row, range(23))]
    lines = compare_with_model(table, range(24), [*exact, InputError()], SETTINGS).split("\n")[1:4]
    assert [line.split()[-1] for line in lines] == ["0.000", "0.250", "0.000"]
    assert lines[1].split()[2] == "23"


def test_a_sample_spans_the_rows_and_holds_the_outliers(honest):
    table, candidates = honest[0], np.r_[np.repeat(np.arange(23), 100)[:1000], 23, 10:23]
    table = replace(
        table, stress=table.stress * np.where(np.arange(24) == 23, 1e3, 1)[:, None, None]
    )
    rows = sample_rows(table, candidates)
    assert len(rows) <= MOST_FRAMES + 3
    assert {*range(10), 22, 23} <= set(rows)
