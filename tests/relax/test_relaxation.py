import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.constraints import FixAtoms, FixBondLength, FixCartesian, FixScaled
from ase.filters import FrechetCellFilter
from ase.spacegroup.symmetrize import check_symmetry
from ase.units import GPa
from hypothesis import given
from hypothesis import strategies as st
from support import random_crystal

import eform
from eform.relax import preconditioner as stiffness
from eform.relax.batches import relax_all
from eform.relax.constraints import Constraints, starting_point
from eform.relax.lbfgs import PreconLBFGS
from eform.relax.options import RelaxOptions
from eform.structure.record import as_crystal

OPTIMIZERS = ["PRECON", "BFGS"]


@pytest.fixture(scope="module")
def calculator():
    return eform.Calculator("matbench")


def relaxed(calculator, atoms, **options):
    ((_, end),) = relax_all(calculator.predictor, [atoms], RelaxOptions(**options))
    assert end.converged
    end.atoms.calc = calculator
    return end


def wurtzite(rattle=0.05):
    atoms = bulk("ZnO", "wurtzite", 3.4, c=5.2)
    atoms.rattle(rattle, 1)
    return atoms


def fractional(atoms):
    return atoms.get_scaled_positions(wrap=False)


@pytest.mark.parametrize("coupled", [400, 0])
def test_it_finds_the_minimum_that_bfgs_finds_and_passes_its_test(calculator, monkeypatch, coupled):
    monkeypatch.setattr(stiffness, "MAX_COUPLED_ATOMS", coupled)
    end = relaxed(calculator, wurtzite())
    plain = relaxed(calculator, wurtzite(), optimizer="BFGS")
    assert end.value == pytest.approx(plain.value, abs=3e-4)
    assert end.value == pytest.approx(end.atoms.get_potential_energy() / 4, abs=1e-5)
    assert end.steps < plain.steps
    assert np.linalg.norm(FrechetCellFilter(end.atoms).get_forces(), axis=1).max() < 0.0101


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_pressure_is_met(calculator, optimizer):
    end = relaxed(calculator, bulk("MgO", "rocksalt", 4.25), pressure=5, optimizer=optimizer)
    assert end.atoms.get_stress() / GPa == pytest.approx([-5, -5, -5, 0, 0, 0], abs=0.2)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_fixed_cell_stays(calculator, optimizer):
    end = relaxed(calculator, wurtzite(), fix_cell=True, rattle=0.05, optimizer=optimizer)
    assert (end.atoms.cell == wurtzite().cell).all()
    assert abs(end.atoms.get_forces()).max() < 0.0101


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_fixed_symmetry_survives_a_rattle(calculator, optimizer):
    end = relaxed(calculator, wurtzite(0.001), fix_symmetry=True, rattle=0.1, optimizer=optimizer)
    assert check_symmetry(end.atoms, 1e-6).number == 186
    assert abs(end.volume_change) > 1e-3


def test_a_rattle_leaves_a_saddle_even_in_a_cell_of_one_atom(saddle_model):
    calculator, start = eform.Calculator(saddle_model), bulk("Cu", "sc", 2.4)
    assert relaxed(calculator, start, rattle=0.05).value < relaxed(calculator, start).value - 0.1


def test_the_rattle_depends_on_the_seed_and_the_structure_alone():
    def rattled(seed, **info):
        atoms = wurtzite()
        atoms.info = info
        return starting_point(atoms, RelaxOptions(rattle=0.05, seed=seed))[0].positions

    assert (rattled(0) == rattled(0, name="other")).all()
    assert abs(rattled(0) - rattled(1)).max() > 0.02


@pytest.mark.parametrize("way", [*OPTIMIZERS, "LBFGS"])
def test_fixed_coordinates_never_move(calculator, way):
    start = wurtzite()
    start.set_constraint([FixAtoms([0]), FixScaled([1], [True, False, False])])
    end = relaxed(calculator, start, rattle=0.05, optimizer=way)
    moves = abs(fractional(end.atoms) - fractional(start))
    assert moves[0].max() < 1e-10 > moves[1, 0]
    assert moves[1, 1:].min() > 1e-4 < abs(end.volume_change)
    assert len(end.atoms.constraints) == 2


def test_a_cartesian_coordinate_stays_in_a_fixed_cell(calculator):
    start = wurtzite()
    start.set_constraint(FixCartesian([0, 1], [False, True, False]))
    end = relaxed(calculator, start, rattle=0.05, fix_cell=True)
    moves = abs(end.atoms.positions - start.positions)[:2]
    assert moves[:, 1].max() < 1e-10 < 1e-3 < moves[:, 0].max()


def test_fixing_one_atom_under_symmetry_fixes_its_equivalents(calculator):
    start = wurtzite(0)
    start.set_constraint(FixAtoms([0]))
    end = relaxed(calculator, start, fix_symmetry=True, rattle=0.05)
    moves = abs(fractional(end.atoms) - fractional(start)).max(axis=1)
    assert moves[[0, 2]].max() < 1e-10 < 1e-3 < moves[[1, 3]].min()
    assert check_symmetry(end.atoms, 1e-6).number == 186


def test_other_constraints_are_left_to_ase(calculator):
    start = Atoms("N2", [[0, 0, 0], [1.3, 0.1, 0]], cell=[4, 4, 4], pbc=True)
    start.set_constraint(FixBondLength(0, 1))
    options = RelaxOptions(steps=5, fix_cell=True, rattle=0.05)
    ((_, end),) = relax_all(calculator.predictor, [start], options)
    assert end.atoms.get_distance(0, 1) == pytest.approx(start.get_distance(0, 1))


@given(st.integers(0, 1000))
def test_the_springs_always_lead_downhill(seed):
    atoms = random_crystal(seed)
    solve = stiffness.compliance(as_crystal(atoms), Constraints(atoms))
    matrix = np.array([solve(unit) for unit in np.eye(3 * len(atoms) + 6)])
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-9)
    assert np.linalg.eigvalsh(matrix).min() > 0


@pytest.mark.parametrize("optimizer", ["PRECON", "BFGS", "FIRE"])
def test_the_end_has_its_scale_error_bar_and_notes(calculator, optimizer):
    predictor, start = calculator.predictor, wurtzite()
    ((_, end),) = relax_all(predictor, [start], RelaxOptions(steps=3, optimizer=optimizer), "total")
    (there,) = predictor.assess([as_crystal(end.atoms)], "total")
    assert end.value == pytest.approx(there.value) and end.value < -4
    assert end.std > there.std and end.notes == ("the relaxation did not converge",)
    assert end.energy_drop == pytest.approx(-np.diff(predictor.predict([start, end.atoms]))[0])


def test_a_bad_structure_does_not_stop_the_others(calculator):
    starts = [bulk("Ar"), Atoms("Cu"), bulk("Cu") + bulk("Cu"), bulk("Cu"), bulk("Cu")]
    starts[3].pbc = False
    ends = dict(relax_all(calculator.predictor, starts, RelaxOptions()))
    for index, cause in enumerate(["never saw Ar", "no cell", "overlap", "pbc=True"]):
        assert cause in str(ends[index])
    assert ends[4].converged


@pytest.mark.parametrize(
    "wrong",
    [{"rattle": -1}, {"rattle": 5}, {"fmax": np.nan}, {"pressure": 1, "fix_cell": True}],
    ids=str,
)
def test_senseless_options_are_refused(wrong):
    with pytest.raises(eform.InputError, match=next(iter(wrong))):
        RelaxOptions(**wrong)


@pytest.mark.parametrize("pbc", [True, False])
@pytest.mark.parametrize("count", [1, 2])
def test_atoms_too_far_apart_for_any_spring_still_get_a_step(count, pbc):
    atoms = Atoms("Cs" * count, 7 * np.eye(3)[:count], cell=[14, 14, 14], pbc=pbc)
    descent = PreconLBFGS(atoms, RelaxOptions(fix_cell=not pbc))
    assert descent.advance(0.0, 0.5 * np.eye(3)[:count], np.zeros((3, 3))) is None
    assert np.isfinite(descent.crystal.positions).all()
