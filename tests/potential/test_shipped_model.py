import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from support import NOBLE_GASES, salt
from threadpoolctl import threadpool_info, threadpool_limits

import eform
from eform.relax.ase_optimizers import relax
from eform.relax.batches import relax_all
from eform.relax.options import RelaxOptions

# With their PBE lattice constants.
CRYSTALS = [bulk("Cu", a=3.62), bulk("Si", a=5.47), bulk("MgO", "rocksalt", 4.25)]
BFGS = RelaxOptions(optimizer="BFGS")


@pytest.fixture(scope="module")
def calculator():
    return eform.Calculator("matbench", dtype="float64")


def disturbed(atoms, scale, seed=0):
    atoms = atoms.copy()
    atoms.set_cell(atoms.cell * scale, scale_atoms=True)
    atoms.rattle(0.05, seed)
    return atoms


def test_it_is_a_fold_zero_model_without_noble_gases():
    model = eform.load("matbench").model
    assert (model.provenance["fold"], model.provenance["relaxes"]) == (0, True)
    assert len(model.elements) == 84
    assert not NOBLE_GASES & set(model.elements)


def test_it_knows_the_formation_energy_of_salt():
    assert eform.load("matbench").predict(salt())[0] == pytest.approx(-2.10, abs=0.05)


@pytest.mark.parametrize("pair", ["HH", "OO", "CuCu", "NaCl", "CsF"])
def test_atoms_pushed_together_repel(calculator, pair):
    for distance in (0.15, 0.25, 0.35):
        atoms = Atoms(pair, [[0, 0, 0], [distance, 0, 0]], cell=[6] * 3, pbc=True)
        assert calculator.get_forces(atoms)[1, 0] > 1


@pytest.mark.parametrize("scale", [0.88, 1.12])
@pytest.mark.parametrize("atoms", CRYSTALS, ids=["Cu", "Si", "MgO"])
def test_a_cell_neither_collapses_nor_flies_apart(calculator, atoms, scale):
    start = disturbed(atoms, scale)
    assert np.sign(calculator.get_stress(start)[:3].sum()) == np.sign(scale - 1)
    end = relax(start, calculator, "full", BFGS)
    assert end.converged
    assert end.atoms.get_volume() == pytest.approx(atoms.get_volume(), rel=0.06)


def test_hydro_moves_the_volume_alone(calculator):
    start = disturbed(bulk("ZnO", "wurtzite", 3.29, c=5.3), 1.05)
    end = relax(start, calculator, "hydro", BFGS)
    assert end.volume_change < -0.05
    scale = np.cbrt(1 + end.volume_change)
    np.testing.assert_allclose(end.atoms.cell, scale * start.cell, atol=1e-9)
    np.testing.assert_allclose(end.atoms.positions, scale * start.positions, atol=1e-9)
    assert relax(start, calculator, "full", BFGS).displacement > 0.02


@pytest.mark.parametrize("mode", ["full", "hydro"])
def test_a_batch_takes_the_steps_that_ase_takes(calculator, mode):
    starts = [disturbed(atoms.repeat((1, 1, 2)), 1.04) for atoms in CRYSTALS]
    ends = relax_all(calculator.predictor, [*starts, bulk("Ar")], BFGS, volume_only=mode == "hydro")
    ends = dict(ends)
    assert isinstance(ends.pop(3), eform.UnsupportedElementError)
    for index, start in enumerate(starts):
        alone = relax(start, calculator, mode, BFGS)
        assert ends[index].steps == alone.steps > (3 if mode == "full" else 1)
        assert ends[index].value == pytest.approx(alone.value, abs=1e-7)
        np.testing.assert_allclose(ends[index].atoms.positions, alone.atoms.positions, atol=1e-4)


def test_small_cells_relax_on_one_blas_thread_and_give_the_others_back(calculator, monkeypatch):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    during, evaluate = [], calculator.predictor.evaluate

    def watched(*arguments, **options):
        during.append(threads())
        return evaluate(*arguments, **options)

    monkeypatch.setattr(calculator.predictor, "evaluate", watched)
    two = RelaxOptions(steps=2, optimizer="BFGS")
    with threadpool_limits(2, "blas"):
        relax(disturbed(CRYSTALS[1], 1.02), calculator, "full", two)
        list(relax_all(calculator.predictor, [disturbed(CRYSTALS[1], 1.03)], two))
        assert during == [{1}] * 7
        assert threads() == {2}


@pytest.mark.parametrize(
    ("name", "pbe", "tolerance"),
    [("bulk_modulus", [24, 140, 435], 0.1), ("shear_modulus", [14, 50, 520], 0.25)],  # GPa
)
def test_the_models_of_moduli_tell_soft_from_stiff(name, pbe, tolerance):
    crystals = [bulk("NaCl", "rocksalt", 5.69), bulk("Cu", a=3.63), bulk("C", a=3.57)]
    model = eform.load(name)
    assert 10 ** model.predict(crystals) == pytest.approx(pbe, rel=tolerance)
    assert model.why_no_std is None


def test_band_gap_tells_metals_from_insulators_with_error_bars_of_its_errors_size():
    salt, metal = bulk("NaCl", "rocksalt", 5.69), bulk("Cu", a=3.63)
    table = eform.predict([metal, bulk("Si", a=5.47), salt], "band_gap")
    assert table.band_gap.tolist() == pytest.approx([0, 0.61, 5.0], abs=0.2)  # PBE's
    assert table["std"].between(0.01, 0.5).all() and table.low[0] == 0
