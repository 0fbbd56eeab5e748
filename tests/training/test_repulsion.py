import numpy as np
import pytest
import torch
from support import SMALL, random_model, read_csv, toy_rows, toy_settings, write_parquet

from eform.network.eform import Network
from eform.network.forces import energy_forces_virial
from eform.network.graph import CrystalGraph
from eform.potential.file import save_model
from eform.structure.neighbors import GraphSettings
from eform.training.batches.repulsion import KEPT_SHARE, RepulsionBatches
from eform.training.config.settings import RepulsionSettings
from eform.training.losses.errors import repulsion_error
from eform.training.run.fold import train_fold


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_a_pair_must_keep_a_share_of_the_cores_push(engine, monkeypatch):
    monkeypatch.setenv("EFORM_ENGINE", engine)
    batches = RepulsionBatches([1, 8, 26, 55], 12, GraphSettings())
    arrays = batches.draw(np.random.default_rng(0), padded=engine == "torch")
    graph = CrystalGraph.from_arrays(arrays, torch.float32)
    core = energy_forces_virial(Network(SMALL), graph)  # a new network's read-out is zero
    torch.testing.assert_close(
        KEPT_SHARE * core.forces[1::2, 0], graph.least_push, rtol=1e-4, atol=0
    )
    for share, lack in ((1, 0), (KEPT_SHARE / 2, 0.5), (-KEPT_SHARE, 2)):
        weaker = core._replace(forces=share * core.forces)
        assert repulsion_error(weaker, graph) == pytest.approx(lack, abs=1e-4)


def test_training_pulls_on_a_repulsion_that_is_too_weak(tmp_path):
    model = random_model()
    model.network.core_radii.mul_(0.6)
    save_model(model, base := tmp_path / "base.safetensors")
    data, lacking = write_parquet(tmp_path / "toy.parquet", toy_rows()), {}
    for weight in (0.0, 5.0):
        walls, folder = RepulsionSettings(32, weight), tmp_path / str(weight)
        train_fold(toy_settings(folder, data, 30, walls=walls, init_from=str(base)))
        history = read_csv(folder / "fold_0/history.csv")
        lacking[weight] = np.mean([float(row["wall_error"]) for row in history[-8:]])
    assert 0.5 < lacking[5.0] < lacking[0.0] - 0.003  # both runs drew the same pairs
