"""Recipes, disturbances and anchors, without a worker."""

from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.data import covalent_radii
from hypothesis import given
from hypothesis import strategies as st
from label_teachers import Soft, alloy_rows
from support import random_crystal
from vesin import ase_neighbor_list

from eform.data.folds import Split
from eform.data.table import CrystalTable, Row
from eform.labelling.anchors import Anchors
from eform.labelling.chemistry import Chemistry, formula_key
from eform.labelling.descent import relax_by_student, settle
from eform.labelling.disturb import DRAWN_KINDS, Disturber, closest_contact
from eform.labelling.family import Frame, absurdity
from eform.labelling.parents import ParentSettings, eligible_rows, parent_weights, plan_shards
from eform.labelling.recipe import Recipe, geometry_hash
from eform.structure.checks import check_periodic
from eform.structure.record import as_crystal

TABLE = CrystalTable.from_rows(
    Row(row["id"], as_crystal(row["atoms"]), row["e_form"]) for row in alloy_rows()
)
ROWS = np.arange(len(TABLE))


@pytest.fixture(scope="module")
def chemistry():
    return Chemistry.learn(TABLE, ROWS, frozenset())


def energy(crystal, calculator=None):
    return (calculator or Soft()).get_potential_energy(crystal.to_atoms()) / len(crystal)


def counts(*formulas):
    return np.array([np.bincount(Atoms(formula).numbers, minlength=119) for formula in formulas])


@given(st.integers(0, 1000))
def test_a_supercell_is_the_same_crystal(seed):
    parent, rng = as_crystal(random_crystal(seed)), np.random.default_rng(seed)
    while (
        not 1 <= (copies := abs(round(np.linalg.det(matrix := rng.integers(-2, 3, (3, 3)))))) <= 8
    ):
        pass
    frame = Recipe.unchanged("small", len(parent), matrix).build(parent)
    assert len(frame) == copies * len(parent)
    assert energy(frame) == pytest.approx(energy(parent))


def test_a_gap_makes_two_surfaces():
    parent = as_crystal(bulk("Cu", "fcc", 3.6))
    slab = replace(Recipe.unchanged("surface", 1, np.diag([1, 1, 4])), cut=20, gap=160).build(
        parent
    )
    # Each (111) face loses three of an atom's twelve bonds.
    bond = (3.2 - 3.6 / 2**0.5) ** 2 / 4
    assert 4 * (energy(parent) - energy(slab)) == pytest.approx(6 * bond)


@pytest.mark.parametrize("kind", DRAWN_KINDS)
def test_each_kind_makes_sound_frames(chemistry, kind):
    for row in ROWS[::3]:
        parent = TABLE.crystal(row)
        recipe = Disturber(parent, chemistry, np.random.default_rng(row)).draw(kind)
        frame = recipe.build(parent)
        check_periodic(frame)
        first, second, lengths = ase_neighbor_list("ijd", frame.to_atoms(), 5.0)
        radii = covalent_radii[frame.numbers]
        ratio = (lengths / (radii[first] + radii[second])).min()
        assert ratio > 0.65 or closest_contact(frame).ratio == pytest.approx(ratio)
        assert ratio > (0.3 if kind in ("close", "dimer") else 0.6)
        assert ratio < 0.72 or kind != "close"
        assert len(recipe.elements) - len(frame) == (kind == "vacancy") or kind == "dimer"
        if kind == "dimer":
            assert len(frame) == 2 and frame.to_atoms().get_distance(0, 1, mic=True) < 4.1


def test_barred_formulas_are_never_made(chemistry):
    parent = as_crystal(bulk("CuAu", "cesiumchloride", 3.1))

    def formulas(barred):
        disturber = Disturber(parent, replace(chemistry, barred=barred), np.random.default_rng(0))
        drawn = [disturber.draw(kind) for kind in ("substituted", "vacancy", "dimer") * 15]
        return {formula_key(np.bincount(r.build(parent).numbers)) for r in drawn if r}

    barred = frozenset(formulas(frozenset()) - {formula_key(np.bincount(parent.numbers))})
    assert len(barred) > 10 and not formulas(barred) & barred


def test_descents_go_down(chemistry):
    parent = as_crystal(bulk("Cu", "fcc", 3.7, cubic=True))
    start = Disturber(parent, chemistry, np.random.default_rng(1)).draw("small")
    atoms = start.build(parent).to_atoms()
    atoms.calc = EMT()
    step = settle(start, parent, atoms.get_forces(), atoms.get_stress())
    end = relax_by_student(start, parent, EMT(), 20)
    first, second, last = (energy(r.build(parent), EMT()) for r in (start, step, end))
    assert first > second > last
    assert last == pytest.approx(energy(as_crystal(bulk("Cu", "fcc", 3.59)), EMT()), abs=0.002)


@pytest.mark.parametrize(
    ("value", "push", "reason"),
    [
        (3.0, 20.0, None),
        (3.0, -20.0, "overlapping atoms attract"),
        (3.0, np.nan, "absurd force or stress"),
        (-3.0, 20.0, "absurd energy"),
        (np.nan, 20.0, "absurd energy"),
    ],
)
def test_absurd_labels(value, push, reason):
    pair = as_crystal(Atoms("Cu2", [(0, 0, 0), (1.2, 0, 0)], cell=[9, 9, 9], pbc=True))
    forces = np.array([[-push, 0, 0], [push, 0, 0]])
    frame = Frame(Recipe.unchanged("close", 2), value, forces, np.zeros(6))
    assert absurdity(frame, pair, parent_energy=0.0) == reason


def test_a_held_out_row_under_another_id_is_no_parent():
    rows = [Row(name, TABLE.crystal(n), 0.5) for name, n in (("a", 0), ("b", 1), ("twin of a", 0))]
    split = Split(np.array([0, 1]), np.array([], dtype=int), np.array([2]))
    assert eligible_rows(CrystalTable.from_rows(rows), split, 32).tolist() == [1]


@given(st.integers(1, 500), st.integers(1, 200))
def test_the_plan_has_every_frame_and_each_parent_once(frames, shard_frames):
    plan = plan_shards(TABLE, ROWS, frames, shard_frames, 0, ParentSettings(3, 5, 0.35))
    parents = [parent for shard in plan for parent in shard]
    assert sum(count for _, count in parents) == frames
    assert len(dict(parents)) == len(parents)


def test_parents_can_follow_the_data_set_or_favour_small_cells():
    cells = [
        bulk(pair, "rocksalt", 5.0) * (n, 1, 1) for pair, n in (("NaCl", 1), ("NaCl", 9), ("KF", 1))
    ]
    table = CrystalTable.from_rows(Row(str(n), as_crystal(one), 0.0) for n, one in enumerate(cells))
    assert np.ptp(parent_weights(table, np.arange(3), ParentSettings(3, 99, 0))) == 0
    small, large, rare = parent_weights(table, np.arange(3), ParentSettings(3, 5, 0.35))
    assert large < small < rare


def test_the_geometry_hash_ignores_only_rounding():
    crystal = as_crystal(bulk("Cu", "fcc", 3.6, cubic=True))
    moved = [replace(crystal, positions=crystal.positions - step) for step in (1e-12, 0.002)]
    assert geometry_hash(moved[0]) == geometry_hash(crystal) != geometry_hash(moved[1])


def test_anchors_learn_corrections_and_distrust_mismatched_rows():
    def offset(atoms):
        shares = atoms / atoms.sum(axis=1, keepdims=True)
        oxide = (shares[:, 8] > 0) & (shares[:, 8] < 1)
        return shares @ np.arange(119) / 5 + oxide * (-0.7 * shares[:, 8] - 2.7 * shares[:, 26])

    formulas = ["Fe", "Mg", "O2", "FeMg", "Fe2Mg", "FeO", "Fe2O3", "Fe3O4", "MgO", "MgO2", "Mg2O"]
    parents = counts(*formulas, "FeMgO2", "FeMg3")
    labels = offset(parents) - 5
    labels[-1] += 1
    anchors = Anchors.fit(parents, labels, np.full(len(labels), -5.0))
    frames = counts("Fe2MgO4", "Fe2Mg6", "FeMg2", "CuO")
    found = anchors.offsets(np.array([0, 12, 12, 0]), frames, np.ones(4))
    assert found[[0, 2]] == pytest.approx(offset(frames)[[0, 2]], abs=0.01)
    assert np.isnan(found[[1, 3]]).all()


def test_gases_that_are_all_labelled_zero_count_from_the_lowest():
    energies = np.array([-8.3, -7.1])
    anchors = Anchors.fit(counts("N2", "N4"), np.zeros(2), energies)
    found = energies + anchors.offsets(np.arange(2), counts("N2", "N3"), np.ones(2))
    assert found == pytest.approx([0, 1.2])
