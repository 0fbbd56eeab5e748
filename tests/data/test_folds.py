import json
from importlib.metadata import distribution

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import toy_rows, write_parquet

from eform.data.folds import official_test_folds, split_rows
from eform.data.graph_cache import GraphCache
from eform.data.matbench import find_task
from eform.data.packing import pack
from eform.data.sources import DataSettings, open_data
from eform.network.graph import build_graph
from eform.structure.neighbors import GraphSettings


def test_the_folds_are_those_that_matbench_lists():
    path = distribution("matbench").locate_file("matbench/matbench_v0.1_validation.json")
    listed = json.loads(path.read_text())["splits"]["matbench_mp_e_form"]
    for fold in range(5):
        split = split_rows(official_test_folds(), fold, 3000)
        pool = sorted([*split.train, *split.validation])
        assert list(map(find_task().id, split.test)) == listed[f"fold_{fold}"]["test"]
        assert list(map(find_task().id, pool)) == listed[f"fold_{fold}"]["train"]
        assert len(split.validation) == 3000


@given(st.lists(st.integers(1, 20), min_size=1, max_size=200))
def test_packing_keeps_every_row_within_the_limits(sizes):
    sizes = np.array(sizes)
    batches = pack(range(len(sizes)), sizes, 32, 8)
    assert sorted(np.concatenate(batches)) == list(range(len(sizes)))
    assert all(len(batch) <= 8 and sizes[batch].sum() <= 32 for batch in batches)


def test_the_cache_holds_the_graphs_of_its_own_data_and_settings(tmp_path):
    rows = np.array([7, 140, 2])
    for seed, neighbors in ((0, 8), (0, 10), (1, 8)):
        path = write_parquet(tmp_path / "toy.parquet", toy_rows(150, seed))
        data, settings = open_data(DataSettings("file", str(path))), GraphSettings(neighbors)
        direct = build_graph([data.table.crystal(row) for row in rows], settings, 0.01)
        cached = GraphCache(data.folder, settings, 0.01).arrays(rows)
        for name in ("numbers", "weight", "radius", "batch"):
            torch.testing.assert_close(torch.tensor(cached[name]).to(direct[name]), direct[name])
        np.testing.assert_array_equal(np.sort(cached["sender"]), np.sort(direct.sender))
