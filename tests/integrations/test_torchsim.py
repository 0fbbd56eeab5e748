import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from support import FROZEN_MODEL, random_crystal, salt

import eform

ts = pytest.importorskip("torch_sim", reason="the torchsim extra needs Python 3.12")
pytestmark = pytest.mark.filterwarnings("ignore::eform.OutOfDomainWarning")


def new_model(*arguments, **options):
    from eform.integrations.torchsim import EformModel

    return EformModel(*arguments, **options)


def strayed():
    atoms = random_crystal(5)
    atoms.positions[0] += 3 * atoms.cell[1]
    return atoms


@pytest.mark.parametrize(
    ("name", "scale", "dtype", "tolerance"),
    [
        ("universal", None, torch.float32, 3e-4),
        ("universal", "mp2020", torch.float64, 1e-8),
        (["matbench", FROZEN_MODEL], None, torch.float64, 1e-8),
    ],
)
@pytest.mark.parametrize(
    "structures",
    [
        [*map(random_crystal, range(3)), strayed(), salt(), bulk("Cs"), bulk("Cu")],
        [fcc111("Cu", (1, 2, 3), vacuum=5)],
        [molecule("H2O", vacuum=4), Atoms("H", cell=[20] * 3)],
    ],
    ids=["crystals", "slab", "molecules"],
)
def test_a_batch_gets_what_the_calculator_gives(structures, name, scale, dtype, tolerance):
    state = ts.io.atoms_to_state(structures, torch.device("cpu"), dtype)
    found = new_model(name, dtype=dtype, scale=scale)(state)
    calculator = eform.Calculator(name, dtype="float64", scale=scale)
    for index, atoms in enumerate(structures):
        (atoms := atoms.copy()).calc = calculator
        for ours, theirs in (
            (found["energy"][index], atoms.get_potential_energy()),
            (found["forces"][state.system_idx == index], atoms.get_forces()),
            (found["stress"][index], atoms.get_stress(voigt=False)),
        ):
            np.testing.assert_allclose(ours, theirs, atol=tolerance)


def test_a_large_cells_energy_does_not_drift_in_float32():
    cell = bulk("Cu", cubic=True)
    state = ts.io.atoms_to_state([cell * 8], torch.device("cpu"), torch.float32)
    expected = eform.Calculator().get_potential_energy(cell) / len(cell)
    assert float(new_model()(state)["energy"]) / state.n_atoms == pytest.approx(expected, abs=5e-6)


def test_it_passes_torchsims_own_checks():
    from torch_sim.models.interface import validate_model_outputs

    validate_model_outputs(new_model(dtype=torch.float64), torch.device("cpu"), torch.float64)


def test_an_unknown_element_is_named(random_model_path):
    state = ts.io.atoms_to_state([salt(), bulk("Ar")], torch.device("cpu"), torch.float32)
    with pytest.raises(eform.UnsupportedElementError, match="Ar"):
        new_model(random_model_path)(state)
