import copy
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from ase.build import bulk, molecule
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from support import random_crystal, random_model, salt
from torch.overrides import TorchFunctionMode

import eform
from eform.potential.file import save_model
from eform.potential.target import Target
from eform.relax.batches import relax_all
from eform.relax.options import RelaxOptions
from eform.structure.record import as_crystal


@pytest.fixture
def calculator(random_model_path):
    return eform.Calculator(random_model_path)


def test_a_refused_structure_never_gets_the_last_ones_energy(calculator):
    calculator.get_potential_energy(salt())
    argon = bulk("Ar")
    argon.calc = calculator
    for ask in (lambda: argon.get_properties(["energy"]), argon.get_potential_energy):
        with pytest.raises(eform.UnsupportedElementError):
            ask()


def test_unknown_keywords_are_errors_and_ases_own_are_not(random_model_path, tmp_path):
    with pytest.raises(eform.InputError, match="no setting default_dtype; it has model, device"):
        eform.Calculator(random_model_path, default_dtype="float64")
    with warnings.catch_warnings(action="error"):
        calculator = eform.Calculator(random_model_path, directory=tmp_path, atoms=salt())
    with pytest.raises(eform.InputError, match="no setting cutoff"):
        calculator.set(cutoff=5)


def test_threads_that_share_a_calculator_each_get_their_own_result(calculator):
    crystals = [random_crystal(seed) for seed in range(4)]
    expected = [calculator.get_potential_energy(atoms) for atoms in crystals]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(calculator.get_potential_energy, crystals * 100)) == expected * 100
    finally:
        sys.setswitchinterval(interval)


def test_set_applies(calculator, random_model_path):
    atoms = random_crystal(1)
    single = calculator.get_potential_energy(atoms)
    assert calculator.set(dtype="float64") == {"dtype": "float64"}
    double = eform.Calculator(random_model_path, dtype="float64").get_potential_energy(atoms)
    assert calculator.get_potential_energy(atoms) == double != single
    assert calculator.set(dtype="float64") == {}
    with pytest.raises(eform.InputError, match="float32 or float64"):
        calculator.set(dtype="float16")
    assert calculator.get_potential_energy(atoms) == double


def test_calculate_takes_none_for_properties_and_for_atoms(calculator):
    calculator.calculate(salt(), None)
    energy = calculator.results["energy"]
    calculator.calculate(None, None)
    assert calculator.results["energy"] == energy


def test_the_calculators_atoms_are_a_whole_copy(calculator):
    atoms = salt()
    atoms.set_tags(7)
    atoms.set_constraint(FixAtoms([0]))
    before, energy = atoms.copy(), calculator.get_potential_energy(atoms)
    atoms.cell[0, 0] = 6
    atoms.positions[1] += 0.1
    atoms.pbc[2] = False
    atoms.arrays["tags"][:] = 1
    for _ in range(2):
        assert calculator.check_state(atoms) == ["positions", "cell", "pbc"]
        assert calculator.atoms == before
    assert calculator.atoms.get_tags().tolist() == [7] * 8
    assert len(calculator.atoms.constraints) == 1
    assert calculator.get_potential_energy() == energy


def test_results_still_suit_ase_beside_the_error_bar(calculator):
    atoms = salt()
    atoms.calc = calculator
    energy = atoms.get_properties(["energy", "stress"])["energy"]
    assert "std" in calculator.results
    assert SinglePointCalculator(atoms, **calculator.results).results["energy"] == energy
    with pytest.warns(UserWarning, match="eform calibrate"):
        assert np.isnan(calculator.get_property("std", atoms))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_calculator_can_be_copied(calculator, duplicate):
    calculator.get_forces(salt())
    atoms = random_crystal(2)
    assert duplicate(calculator).get_forces(atoms) == pytest.approx(calculator.get_forces(atoms))


@pytest.mark.parametrize("engine", ["auto", "torch"])
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_forces_need_no_leave_from_the_caller(calculator, random_model_path, mode, engine):
    atoms = random_crystal(1)
    with mode():
        forces = eform.Calculator(random_model_path, engine=engine).get_forces(atoms)
    assert forces == pytest.approx(calculator.get_forces(atoms), abs=1e-3)


def test_predict_refuses_atoms_with_no_cell(calculator):
    with pytest.raises(eform.InputError, match="structure 2: the structure has no cell"):
        calculator.predictor.predict([salt(), molecule("H2O")])


def test_float32_asks_the_device_for_no_float64(random_model_path):
    class LikeApplesGpu(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **(options or {}))
            assert not (isinstance(result, torch.Tensor) and result.dtype == torch.float64)
            return result

    predictor = eform.load(random_model_path, engine="torch")
    with LikeApplesGpu():
        direct = predictor.predict(salt())
    assert direct == pytest.approx(eform.load(random_model_path).predict(salt()), abs=1e-4)


def test_embeddings_do_not_depend_on_the_cell(calculator):
    predictor = calculator.predictor
    vectors = predictor.embed([salt(), bulk("NaCl", "rocksalt", 5.64), bulk("Cu")])
    assert vectors.shape == (3, 16)
    assert vectors[0] == pytest.approx(vectors[1], abs=1e-4)
    assert vectors[0] != pytest.approx(vectors[2], abs=1e-2)
    assert predictor.embed([]).shape == (0, 16)


def test_another_property_is_pooled_its_own_way_and_has_no_forces(tmp_path, random_model_path):
    target = Target("gap", "eV", "sum", shift=1.0, spread=2.0)
    save_model(replace(random_model(), target=target), tmp_path / "gap")
    predictor, crystal = eform.load(tmp_path / "gap"), as_crystal(salt())
    (mean,) = eform.Predictor(random_model()).predict(salt())
    assert predictor.predict(salt()) == pytest.approx([8 * (1 + 2 * mean)])
    with pytest.raises(eform.InputError, match=r"relaxation needs .* predicts gap"):
        next(relax_all(predictor, [salt()], RelaxOptions()))
    with pytest.raises(eform.InputError, match=r"calculator needs .* predicts gap \(eV\)"):
        eform.Calculator(tmp_path / "gap")
    with pytest.raises(eform.InputError, match="force needs"):
        predictor.evaluate([crystal], forces=True)
    with pytest.raises(eform.InputError, match="cannot average"):
        eform.load([tmp_path / "gap", random_model_path])


def test_a_named_model_predicts_without_the_slow_imports():
    program = """
import sys, eform
from ase import Atoms
salt = Atoms("CsCl", [[0] * 3, [2.06] * 3], cell=[4.12] * 3, pbc=True)
calculator = eform.Calculator(scale="total")
calculator.get_stress(salt), eform.load().predict(salt, "mp2020")
from eform.relax.batches import RelaxOptions, relax_all
list(relax_all(calculator.predictor, [salt], RelaxOptions(rattle=0.05), "mp2020"))
slow = {"pymatgen", "pandas", "scipy", "pooch", "torch", "matcalc", "lightning"}
print(sorted(slow & set(sys.modules)) if calculator.predictor.engine == "native" else [])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
