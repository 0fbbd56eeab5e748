import numpy as np
import pytest
import torch
from support import SMALL, read_csv, toy_rows, toy_settings, write_parquet

from eform.network.eform import Network
from eform.network.forces import respond
from eform.network.graph import CrystalGraph
from eform.structure.neighbors import GraphSettings
from eform.training.batches.repulsion import KEPT_SHARE, WallBatches, WallSettings
from eform.training.losses.errors import wall_error
from eform.training.run.fold import train_fold


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_a_pair_must_keep_a_share_of_the_cores_push(engine):
    batches = WallBatches([1, 8, 26, 55], 12, GraphSettings(), engine)
    arrays = batches.draw(np.random.default_rng(0), padded=engine == "torch")
    graph = CrystalGraph.from_arrays(arrays, torch.float32)
    core = respond(Network(SMALL), graph)  # a new network's read-out is zero
    torch.testing.assert_close(
        KEPT_SHARE * core.forces[1::2, 0], graph.least_push, rtol=1e-4, atol=0
    )
    for share, lack in ((1, 0), (KEPT_SHARE / 2, 0.5), (-KEPT_SHARE, 2)):
        weaker = core._replace(forces=share * core.forces)
        assert wall_error(weaker, graph) == pytest.approx(lack, abs=1e-4)


def test_training_logs_the_walls(tmp_path):
    data = write_parquet(tmp_path / "toy.parquet", toy_rows())
    train_fold(toy_settings(tmp_path, data, 2, walls=WallSettings(4)))
    history = read_csv(tmp_path / "fold_0" / "history.csv")
    assert [float(row["wall_error"]) for row in history] == [0, 0]
