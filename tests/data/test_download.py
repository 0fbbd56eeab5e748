import gzip
import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
from pymatgen.io.ase import AseAtomsAdaptor
from support import local_server, toy_rows

from eform import InputError
from eform.data import matbench
from eform.data.sources import DataSettings, open_data

ROWS = toy_rows(10)
DATA = [[AseAtomsAdaptor.get_structure(row["atoms"]).as_dict(), row["e_form"]] for row in ROWS]
FILE = gzip.compress(json.dumps({"columns": ["structure", "e_form"], "data": DATA}).encode())
ANSWERS = {
    "/good": (200, FILE),
    "/truncated": (200, FILE[:-20]),
    "/page": (200, b"<html>Sign in</html>"),
    "/forbidden": (403, b""),
}


def point_at(monkeypatch, urls):
    task = replace(matbench.find_task(), sha256=hashlib.sha256(FILE).hexdigest(), urls=urls)
    monkeypatch.setitem(matbench.TASKS, task.name, task)


@pytest.fixture
def serve(empty_cache, monkeypatch):
    with local_server(lambda request: ANSWERS[request.path]) as (url, requests):

        def serve(*paths):
            point_at(monkeypatch, [url + path for path in paths])
            return requests

        yield serve


def test_the_file_is_fetched_once_and_streamed_into_arrays(serve):
    requests = serve("/forbidden", "/good")
    for _ in range(2):
        data = open_data(DataSettings())
    assert requests == ["/forbidden", "/good"]
    assert data.provenance["official"]
    assert data.table.ids[9] == "mb-mp-e-form-000010"
    assert data.table.labels.tolist() == [row["e_form"] for row in ROWS]
    np.testing.assert_allclose(
        data.table.crystal(3).positions, ROWS[3]["atoms"].positions, atol=1e-9
    )


@pytest.mark.parametrize("path", ["/truncated", "/page", "/forbidden"])
def test_a_bad_download_does_not_stay(serve, empty_cache, path):
    serve(path)
    with pytest.raises(InputError, match=f"put it at {empty_cache}.*data=demo"):
        matbench.fetch()
    assert not [file for file in empty_cache.iterdir() if file.stat().st_size]


def test_no_network_gives_the_remedy(empty_cache, monkeypatch):
    with local_server(None) as (url, _):
        point_at(monkeypatch, [url])
    with pytest.raises(InputError, match=r"could not be reached.*data=demo"):
        matbench.fetch()


def test_a_damaged_copy_is_replaced(serve, empty_cache):
    serve("/good")
    matbench.fetch().write_bytes(b"damaged")
    assert matbench.fetch().read_bytes() == FILE


def test_matminers_copy_is_reused(serve, tmp_path, monkeypatch):
    requests = serve("/good")
    monkeypatch.setenv("MATMINER_DATA", str(tmp_path))
    (tmp_path / matbench.find_task().file_name).write_bytes(FILE)
    assert matbench.fetch() == tmp_path / matbench.find_task().file_name
    assert not requests


def test_a_truncated_local_file_is_named(tmp_path):
    (tmp_path / "cut.json.gz").write_bytes(FILE[:-200])
    with pytest.raises(InputError, match=r"cut.json.gz.*truncated"):
        open_data(DataSettings("file", str(tmp_path / "cut.json.gz")))
