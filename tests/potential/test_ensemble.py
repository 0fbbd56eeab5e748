from dataclasses import replace

import numpy as np
import pytest
from support import random_crystal, random_model, salt

import eform
from eform.potential.file import save_model
from eform.structure.neighbors import GraphSettings


@pytest.fixture
def other_path(tmp_path):
    model = random_model()
    model.network.readout.data *= -2
    model.elements.remove(11)
    save_model(model, tmp_path / "other.safetensors")
    return tmp_path / "other.safetensors"


def test_energies_forces_and_stress_are_the_members_means(random_model_path, other_path):
    atoms, paths = random_crystal(3), [random_model_path, other_path]
    for read in ("get_potential_energy", "get_forces", "get_stress"):
        first, second, both = (
            getattr(eform.Calculator(model, dtype="float64"), read)(atoms)
            for model in (*paths, paths)
        )
        assert not np.allclose(first, second)
        np.testing.assert_allclose(both, (first + second) / 2, atol=1e-10)


def test_it_knows_only_the_elements_that_every_member_knows(random_model_path, other_path):
    with pytest.raises(eform.UnsupportedElementError, match="Na"):
        eform.load([random_model_path, other_path]).predict(salt())


def test_any_iterable_of_paths_is_an_ensemble(random_model_path, other_path):
    atoms, paths = random_crystal(3), [random_model_path, other_path]
    assert eform.load(iter(paths)).predict(atoms) == eform.load(paths).predict(atoms)


def test_members_need_one_graph(random_model_path, other_path):
    save_model(replace(random_model(), graph=GraphSettings(9)), other_path)
    with pytest.raises(eform.InputError, match="same graph"):
        eform.load([random_model_path, other_path])
    with pytest.raises(eform.InputError, match="at least one"):
        eform.load([])
