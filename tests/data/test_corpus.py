import datetime
import shutil

import pytest
from ase.build import bulk
from materials_project_mock import materials_project
from pymatgen.io.ase import AseAtomsAdaptor
from support import FIXTURES, toy_rows, write_parquet

from eform import InputError
from eform.data.corpus_sources import CorpusSettings, open_corpus
from eform.data.materials_project import database_version

ENTRIES = [
    {
        "material_id": f"mp-{index}",
        "structure": AseAtomsAdaptor.get_structure(bulk("Cu", a=3.5 + index / 10)).as_dict(),
        "energy_above_hull": index / 100,
    }
    for index in range(5)
]


def thermo(entry, thermo_type, run_type, **changes):
    """A thermo document holds its geometries under `entries`, by the type of calculation."""
    other = {"structure": ENTRIES[-1]["structure"]}
    return {
        "material_id": entry["material_id"],
        "thermo_type": thermo_type,
        "deprecated": False,
        "energy_above_hull": 2 * entry["energy_above_hull"],
        "energy_type": run_type,
        "entries": {"other": other, run_type: {"structure": entry["structure"]}},
        **changes,
    }


THERMO = [
    *(thermo(entry, "GGA_GGA+U", "GGA") for entry in ENTRIES[2::-1]),
    thermo(ENTRIES[3], "GGA_GGA+U", "GGA", deprecated=True),
    thermo(ENTRIES[4], "GGA_GGA+U_R2SCAN", "R2SCAN"),
]


@pytest.fixture
def service(empty_cache, monkeypatch):
    with materials_project(monkeypatch, ENTRIES, THERMO) as service:
        yield service


def test_the_matcalc_corpus():
    polymorphs = open_corpus(CorpusSettings()).polymorphs
    assert (len(polymorphs), len({row.element for row in polymorphs})) == (789, 88)


def test_the_query_is_paged_and_cached_with_its_date(service, monkeypatch):
    corpus = open_corpus(CorpusSettings("mp"))
    assert [row.energy for row in corpus.polymorphs] == [0, 0.01, 0.02, 0.03, 0.04]
    assert corpus.name == f"Materials Project 2025.09.25, queried {datetime.date.today()}"
    assert "summary/?nelements_min=1&nelements_max=1&deprecated=false" in service.requests[0]
    assert "mix GGA and r2SCAN" in corpus.caveat
    monkeypatch.delenv("MP_API_KEY")
    assert open_corpus(CorpusSettings("mp")).fingerprint == corpus.fingerprint
    assert len(service.requests) == 4


def test_a_thermo_type_is_a_corpus_of_its_own(service):
    summary = open_corpus(CorpusSettings("mp"))
    corpus = open_corpus(CorpusSettings("mp", thermo_type="GGA_GGA+U"))
    rows = [(row.id, row.energy, 2 * row.crystal.cell.max()) for row in corpus.polymorphs]
    assert rows == [(f"mp-{k}", 0.02 * k, pytest.approx(3.5 + k / 10)) for k in range(3)]
    assert corpus.name.startswith("Materials Project 2025.09.25 GGA_GGA+U, queried")
    assert corpus.caveat is None
    asked = len(service.requests)
    assert open_corpus(CorpusSettings("mp", thermo_type="GGA_GGA+U")).name == corpus.name
    assert open_corpus(CorpusSettings("mp")).fingerprint == summary.fingerprint
    assert len(service.requests) == asked


def test_a_busy_service_is_asked_again(service):
    service.refusals += [(status, b"") for status in (429, 502, 504)]
    assert len(open_corpus(CorpusSettings("mp")).polymorphs) == 5


@pytest.mark.parametrize(
    ("refusals", "cause"),
    [
        ([(403, {"detail": "Your address is blocked"})], "403, Your address is blocked"),
        ([(403, b"error code:\n1010")], "403, error code: 1010"),
        ([(429, {"message": "Slow down"})] * 5, "429.*Slow down.*try again later"),
        ([(200, b"<html>Sign in")], "not JSON"),
        ([(200, {"data": ENTRIES[2:4], "meta": {"total_doc": 5}})], "one twice"),
    ],
)
def test_a_refusal_keeps_its_reason(service, refusals, cause):
    service.refusals += refusals
    with pytest.raises(InputError, match=cause):
        open_corpus(CorpusSettings("mp"))


def test_a_silent_heartbeat_costs_only_the_version(service, caplog):
    service.refusals.append((403, b"closed"))
    assert database_version() is None
    assert "no database version" in caplog.text


@pytest.mark.parametrize(("key", "cause"), [("", "MP_API_KEY"), ("wrong", "401")])
def test_a_failed_query_caches_nothing(service, monkeypatch, empty_cache, key, cause):
    monkeypatch.setenv("MP_API_KEY", key)
    with pytest.raises(InputError, match=cause):
        open_corpus(CorpusSettings("mp"))
    assert not list(empty_cache.rglob("*.json"))


def test_a_query_of_format_1_opens(service, empty_cache):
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


def test_a_users_corpus_may_hold_whole_cells_energies(tmp_path, caplog):
    rows = [{"id": "fcc", "atoms": bulk("Cu", cubic=True), "energy": -16.0}]
    path = str(write_parquet(tmp_path / "own.parquet", rows))
    (row,) = open_corpus(CorpusSettings("file", path, "energy")).polymorphs
    assert row.energy == -4 and not caplog.text
    (row,) = open_corpus(CorpusSettings("file", path, "energy", per_cell=False)).polymorphs
    assert row.energy == -16
