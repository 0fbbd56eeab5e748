import errno
import os

import numpy as np
import pytest
from support import toy_rows, write_parquet

from eform.data.cache import SIZES, cached_folder
from eform.data.graph_cache import GraphCache
from eform.data.sources import DataSettings, open_data
from eform.structure.neighbors import GraphSettings


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("earlier_release", [False, True])
@pytest.mark.parametrize("file", ["tables/*/positions.npy", "graphs/*/vector", "graphs/*/nodes"])
def test_a_cut_cache_is_built_again(tmp_path, empty_cache, caplog, file, earlier_release):
    settings = DataSettings("file", str(write_parquet(tmp_path / "toy.parquet", toy_rows(6))))

    def vectors():
        graphs = GraphCache(open_data(settings).folder, GraphSettings(8), 0.01)
        return graphs.arrays(np.arange(6))["vector"].tolist()

    whole = vectors()
    for record in list(empty_cache.glob(f"*/*/{SIZES}")) if earlier_release else []:
        record.unlink()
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
