"""Recipes, parents and each kind of frame, without a worker."""

from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, mx2
from ase.calculators.emt import EMT
from ase.data import covalent_radii
from ase.units import kB
from hypothesis import given
from hypothesis import strategies as st
from label_teachers import Soft, alloy_rows
from support import random_crystal
from vesin import ase_neighbor_list

from eform.data.folds import Split
from eform.data.table import CrystalTable, Row
from eform.labelling.chemistry import Chemistry, formula_key
from eform.labelling.disturb import DRAWN_KINDS, Disturber
from eform.labelling.dynamics import melt
from eform.labelling.family import Frame, Labeller, absurdity
from eform.labelling.geometry import closest_contact, compact_supercell, find_layers
from eform.labelling.invented import LATTICES, simple_crystal
from eform.labelling.parents import ParentSettings, eligible_rows, parent_weights, plan_shards
from eform.labelling.recipe import Recipe, geometry_hash
from eform.structure.checks import check_periodic
from eform.structure.record import as_crystal

COPPER = as_crystal(bulk("Cu", "fcc", 3.59))
TABLE = CrystalTable.from_rows(
    Row(row["id"], as_crystal(row["atoms"]), row["e_form"]) for row in alloy_rows()
)
ROWS = np.arange(len(TABLE))


@pytest.fixture(scope="module")
def chemistry():
    return Chemistry.learn(TABLE, ROWS, frozenset())


def energy(crystal, calculator=None):
    return (calculator or Soft()).get_potential_energy(crystal.to_atoms()) / len(crystal)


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
        added = len(frame) - len(parent) * round(abs(np.linalg.det(recipe.supercell)))
        if kind not in ("dimer", "adsorbate"):
            assert added == {"vacancy": -1, "interstitial": 1}.get(kind, 0)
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


def test_a_seeded_rattle_is_normal_and_never_changes():
    rattled = replace(Recipe.unchanged("phonon", 1, 10 * np.eye(3, dtype=int)), rattle=50, seed=7)
    moves = rattled.build(COPPER).positions - replace(rattled, rattle=0).build(COPPER).positions
    assert (moves.mean(), moves.std()) == pytest.approx((0, 0.05), abs=0.002)
    assert moves[0] == pytest.approx([0.087957, -0.027064, 0.023004], abs=1e-6)


@given(st.integers(0, 1000))
def test_a_recipe_reaches_any_turned_cell_and_positions(seed):
    parent, random = as_crystal(random_crystal(seed)), np.random.default_rng(seed)
    start = replace(Recipe.unchanged("surface", len(parent), np.diag([1, 2, 1])), gap=40, cut=9)
    start.elements[0] = 255
    target = start.build(parent).to_atoms()
    target.set_cell(target.cell @ (np.eye(3) + random.normal(0, 0.05, (3, 3))), scale_atoms=True)
    target.rattle(0.5, seed)
    target.rotate(40, (1, 2, 3), rotate_cell=True)
    reached = start.reaching(parent, as_crystal(target), 0.001).build(parent).to_atoms()
    assert reached.cell.lengths() == pytest.approx(target.cell.lengths(), rel=0.002)
    shifts = reached.get_scaled_positions() - target.get_scaled_positions()
    assert np.abs(shifts - np.rint(shifts)).max() < 0.002


def test_supercells_for_phonons_are_compact_and_differ():
    random = np.random.default_rng(0)
    matrices = np.array([compact_supercell(COPPER.cell, 40, random) for _ in range(20)])
    widths = 1 / np.linalg.norm(np.linalg.inv(matrices @ COPPER.cell), axis=1)
    assert np.abs(np.linalg.det(matrices)) == pytest.approx(np.full(20, 40), abs=12)
    assert widths.min() > 6.5 and len(np.unique(matrices, axis=0)) > 15


def test_layers_are_found_and_move_as_a_whole(chemistry):
    sheets = mx2("MoS2", vacuum=1.6)
    sheets.pbc = True
    sheets.set_cell(np.array([[1, 0, 1], [0, 0, 1], [0, 1, 0]]) @ sheets.cell)
    parent = as_crystal(sheets)
    assert find_layers(parent).width == pytest.approx(3.2 - 2 * covalent_radii[16])
    assert find_layers(COPPER).width < 0
    disturber = Disturber(parent, chemistry, np.random.default_rng(0))
    recipes = [replace(disturber.draw("layered"), rattle=0) for _ in range(20)]
    for recipe in (one for one in recipes if not one.strain.any()):
        atoms = recipe.build(parent).to_atoms()
        first, lengths = ase_neighbor_list("id", atoms, 2.6)
        bonds = lengths[atoms.numbers[first] == 42]
        assert bonds == pytest.approx([sheets.get_distance(0, 1)] * (2 * len(atoms)))
    assert {np.sign(one.gap) for one in recipes} == {-1, 0, 1}
    assert any(one.slide.any() for one in recipes)


def test_adsorbates_lie_on_the_surface(chemistry):
    organic = replace(chemistry, elements=np.array([1, 6, 8]))
    disturber, ratios, formulas = Disturber(COPPER, organic, np.random.default_rng(0)), [], set()
    for _ in range(40):
        atoms = disturber.draw("adsorbate").build(COPPER).to_atoms()
        guest, radii = atoms.numbers != 29, covalent_radii[atoms.numbers]
        heights = (
            atoms.positions @ atoms.cell.reciprocal()[2] / atoms.cell.reciprocal().lengths()[2]
        )
        assert heights[guest].min() > heights[~guest].max() - 1
        first, second, lengths = ase_neighbor_list("ijd", atoms, 7.0)
        ratios.append(
            (lengths / (radii[first] + radii[second]))[guest[first] & ~guest[second]].min()
        )
        formulas.add(atoms[guest].get_chemical_formula())
    assert 0.9 < np.median(ratios) < 1.15 and {"H", "CO"} <= formulas


@pytest.mark.parametrize(
    ("lattice", "neighbours", "space_group"),
    [
        *[("fcc", 12, 225), ("bcc", 8, 229), ("hcp", 12, 194), ("dhcp", 12, 194), ("6H", 12, 194)],
        *[("9R", 12, 166), ("sc", 6, 221), ("sh", 2, 191), ("diamond", 4, 227), ("A15", 2, 223)],
        *[("lonsdaleite", 4, 194), ("beta-tin", 4, 141), ("omega", 3, 191), ("graphite", 3, 194)],
    ],
)
def test_lattices_are_what_they_are_called(lattice, neighbours, space_group):
    from spglib import get_symmetry_dataset

    unit = LATTICES[lattice]
    first, lengths = ase_neighbor_list("id", unit, 1.01)
    assert lengths.min() > 0.99 and np.bincount(first).max() == neighbours
    cell = (unit.cell.array, unit.get_scaled_positions(), unit.numbers)
    assert get_symmetry_dataset(cell, 1e-3).number == space_group


def test_a_simple_crystal_has_the_teachers_volume_unless_the_teacher_gives_noise():
    class Noisy(EMT):
        def get_stress(self):
            return super().get_stress() + 0.3 * np.sin(3 * self.atoms.get_volume())

    name, crystal = simple_crystal(29, "fcc", EMT())
    assert name == "Cu-fcc" and crystal.volume == pytest.approx(COPPER.volume, rel=0.005)
    with pytest.raises(ValueError, match="Cu-fcc does not fall smoothly"):
        simple_crystal(29, "fcc", Noisy())


def test_a_defect_settles_downhill_in_its_own_cell(chemistry):
    labeller = Labeller(EMT(), None, chemistry, {"vacancy": 1}, settled=0.99)
    _, *frames = labeller.family(COPPER, 3, (0, 1)).frames
    assert [frame.recipe.kind for frame in frames] == ["vacancy", "settled", "settled"]
    assert frames[0].energy > frames[1].energy > frames[2].energy
    assert all((frame.recipe.strain == frames[0].recipe.strain).all() for frame in frames)


@pytest.mark.parametrize(("kind", "unmoved"), [("analogue", "substituted"), ("search", "hot")])
def test_a_student_takes_new_crystals_downhill_or_leaves_them_under_a_true_name(
    chemistry, kind, unmoved
):
    class Ignorant(EMT):
        def calculate(self, *ignored):
            raise ValueError("no such element")

    moved, left = (
        Labeller(EMT(), student, chemistry, {kind: 1}, 0).family(COPPER, 1, (0, 0)).frames[1]
        for student in (EMT(), Ignorant())
    )
    assert (moved.recipe.kind, left.recipe.kind) == (kind, unmoved)
    assert moved.energy < left.energy


def test_dynamics_has_the_temperature_that_was_asked_for():
    class Tethered:
        def get_forces(self, atoms):
            return -springs * (atoms.positions - start.positions)

    start = as_crystal(bulk("Cu") * (5, 5, 5))
    springs = np.linspace(1, 8, len(start))[:, None]
    melting = melt(start, Tethered(), 2000, np.random.default_rng(0))
    moves = np.array([next(melting).positions - start.positions for _ in range(40)])[10:]
    assert (springs * moves**2).mean() == pytest.approx(kB * 2000, rel=0.15)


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


@pytest.mark.parametrize(("scale", "tension"), [(0.9, -1), (1.1, 1)])
def test_a_pressure_of_the_wrong_sign_is_absurd(scale, tension):
    recipe = Recipe.unchanged("scaled", 1).deformed(scale * np.eye(3))
    reasons = [
        absurdity(Frame(recipe, 0.1, np.zeros((1, 3)), np.full(6, sign * tension)), COPPER, 0)
        for sign in (1, -1)
    ]
    assert reasons == [None, "pressure of the wrong sign"]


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


def test_parents_can_be_soft_or_layered():
    graphite = LATTICES["graphite"].copy()
    graphite.numbers[:] = 6
    graphite.set_cell(1.42 * graphite.cell, scale_atoms=True)
    cells = [graphite, bulk("C"), bulk("Cs")]
    table = CrystalTable.from_rows(Row(str(n), as_crystal(one), 0.0) for n, one in enumerate(cells))
    soft, layered = (
        parent_weights(table, np.arange(3), ParentSettings(3, 99, 0, **setting))
        for setting in ({"softness": 1}, {"layered": True})
    )
    assert soft.argsort().tolist() == [1, 0, 2] and (layered > 0).tolist() == [True, False, False]


def test_the_geometry_hash_ignores_only_rounding():
    crystal = as_crystal(bulk("Cu", "fcc", 3.6, cubic=True))
    moved = [replace(crystal, positions=crystal.positions - step) for step in (1e-12, 0.002)]
    assert geometry_hash(moved[0]) == geometry_hash(crystal) != geometry_hash(moved[1])
