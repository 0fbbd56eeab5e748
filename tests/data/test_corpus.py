import datetime
import json
import shutil
from urllib.parse import parse_qsl, urlsplit

import pytest
from ase.build import bulk
from pymatgen.io.ase import AseAtomsAdaptor
from support import FIXTURES, local_server, toy_rows, write_parquet

from eform import InputError
from eform.data.corpus_sources import CorpusSettings, open_corpus

ENTRIES = [
    {
        "material_id": f"mp-{index}",
        "structure": AseAtomsAdaptor.get_structure(bulk("Cu", a=3.5 + index / 10)).as_dict(),
        "energy_above_hull": index / 100,
    }
    for index in range(5)
]


def summaries(request):
    if request.headers["X-API-KEY"] != "key":
        return 401, b"{}"
    skip = int(dict(parse_qsl(urlsplit(request.path).query))["_skip"])
    meta = {"total_doc": len(ENTRIES), "db_version": "2025.09.25"}
    return 200, json.dumps({"data": ENTRIES[skip : skip + 2], "meta": meta}).encode()


@pytest.fixture
def requests(empty_cache, monkeypatch):
    with local_server(summaries) as (url, requests):
        monkeypatch.setenv("MP_API_ENDPOINT", url)
        yield requests


def test_the_matcalc_corpus():
    polymorphs = open_corpus(CorpusSettings()).polymorphs
    assert (len(polymorphs), len({row.element for row in polymorphs})) == (789, 88)


def test_the_query_is_paged_and_cached_with_its_date(requests, monkeypatch):
    monkeypatch.setenv("MP_API_KEY", "key")
    corpus = open_corpus(CorpusSettings("mp"))
    assert [row.energy for row in corpus.polymorphs] == [0, 0.01, 0.02, 0.03, 0.04]
    assert corpus.name == f"Materials Project 2025.09.25, queried {datetime.date.today()}"
    assert "summary/?nelements_min=1&nelements_max=1&deprecated=false" in requests[0]
    monkeypatch.delenv("MP_API_KEY")
    assert open_corpus(CorpusSettings("mp")).fingerprint == corpus.fingerprint
    assert len(requests) == 3


@pytest.mark.parametrize(("key", "cause"), [("", "MP_API_KEY"), ("wrong", "401")])
def test_a_failed_query_caches_nothing(requests, monkeypatch, empty_cache, key, cause):
    monkeypatch.setenv("MP_API_KEY", key)
    with pytest.raises(InputError, match=cause):
        open_corpus(CorpusSettings("mp"))
    assert not list(empty_cache.rglob("*.json"))


def test_a_query_of_format_1_opens(requests, empty_cache):
    shutil.copytree(FIXTURES / "format_1" / "materials_project", empty_cache / "materials_project")
    corpus = open_corpus(CorpusSettings("mp", date="2026-01-31"))
    assert [(row.id, row.element) for row in corpus.polymorphs] == [("mp-0", "Cu"), ("mp-1", "Cu")]


def test_a_users_corpus_must_hold_single_elements(tmp_path):
    rows = [{"id": "fcc", "atoms": bulk("Cu"), "e_form": -4.1}]
    path = str(write_parquet(tmp_path / "own.parquet", rows))
    (row,) = open_corpus(CorpusSettings("file", path)).polymorphs
    assert (row.id, row.element, row.energy) == ("fcc", "Cu", -4.1)
    write_parquet(path, toy_rows(2))
    with pytest.raises(InputError, match=r"toy-0 is .* not a single element"):
        open_corpus(CorpusSettings("file", path))
