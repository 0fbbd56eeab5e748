import errno
import os

import numpy as np
import pytest
from support import toy_rows, write_parquet

from eform.cache import cached_folder
from eform.data.graph_cache import GraphCache
from eform.data.sources import DataSettings, open_data
from eform.structure.neighbors import GraphSettings


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("file", ["tables/*/positions.npy", "graphs/*/vector", "graphs/*/nodes"])
def test_a_cut_cache_is_built_again(tmp_path, empty_cache, caplog, file):
    settings = DataSettings("file", str(write_parquet(tmp_path / "toy.parquet", toy_rows(6))))

    def vectors():
        graphs = GraphCache(open_data(settings).folder, GraphSettings(8), 0.01)
        return graphs.arrays(np.arange(6))["vector"].tolist()

    whole = vectors()
    assert vectors() == whole
    assert "built again" not in caplog.text
    (path,) = empty_cache.glob(file)
    cut(path)
    assert vectors() == whole
    assert f"{path.parent} is damaged, and is built again" in caplog.text


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs a device that is full")
def test_a_full_disk_is_named_and_leaves_no_folder(empty_cache):
    def build(folder):
        (folder / "rows.npy").symlink_to("/dev/full")
        np.save(folder / "rows.npy", np.zeros(100_000))

    with pytest.raises(OSError, match=f"{empty_cache}.*free some space") as caught:
        cached_folder("tables", "key", build)
    assert caught.value.errno == errno.ENOSPC
    assert not [path for path in (empty_cache / "tables").iterdir() if path.is_dir()]


def test_building_graphs_reports_its_progress_to_a_log(tmp_path, empty_cache, monkeypatch, capsys):
    monkeypatch.setattr("eform.progress.LINE_SECONDS", 0)
    data = open_data(DataSettings("file", str(write_parquet(tmp_path / "a.parquet", toy_rows(3)))))
    GraphCache(data.folder, GraphSettings(8), 0.01)
    assert "Building graphs: 2 of 3" in capsys.readouterr().err
