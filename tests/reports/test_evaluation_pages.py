"""The reports of Matbench's folds, of forces and of polymorphs."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from pages import MARKUP, TELEPHONE, check_any_page, column
from support import FIXTURES

from eform.data.corpus_sources import CorpusSettings, open_corpus
from eform.evaluation.forces import Comparison, summarise
from eform.evaluation.matbench.scores import read_folds
from eform.evaluation.ordering.leaderboard import collect
from eform.reports import forces, matbench, ordering
from eform.reports.pages import periodic_table

STORED = FIXTURES / "format_1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    (fold,) = read_folds(STORED / "run")
    rows = fold.rows.assign(prediction=fold.rows.target + 0.25, id=MARKUP)
    rows.loc[rows.index[:2], "prediction"] = np.nan
    rows.loc[rows.index[2], ["seen", "prediction"]] = True, 50.0
    summary = json.loads((STORED / "run/metrics.json").read_text())
    matbench.write_report([replace(fold, rows=rows)], summary, folder / "matbench.html")

    pairs = {
        "energy": [[-1], [-1.1]],
        "forces": [[0, 1], [0.1, 1.1]],
        "stress": [[0, 1], [0, 1.02]],
    }
    pairs = {name: np.array(pair, float) for name, pair in pairs.items()}
    frames = [Comparison(str(n), MARKUP, np.array([29]), pairs) for n in range(3)]
    summary = {"potential": {"name": "EMT"}, "data": "frames.extxyz", **summarise(frames)}
    forces.write_report(frames, summary, folder / "forces.html")

    corpus = open_corpus(CorpusSettings("file", str(STORED / "copper.parquet")))
    standings = collect(corpus, [STORED / "ordering"])
    lines = standings.leaderboard.assign(unseen_rows=2)
    standings = replace(standings, seen_by=[MARKUP], leaderboard=lines)
    ordering.write_report(standings, folder / "ordering.html")
    return folder


@pytest.mark.parametrize(("name", "width"), [("matbench", 320), ("forces", 320), ("ordering", 120)])
def test_a_page_keeps_text_as_text_and_fits_everywhere(visit, name, width):
    check_any_page(visit(name, TELEPHONE), width)


def test_the_matbench_page_counts_scored_rows_and_has_one_unit(visit):
    page, (fold,) = visit("matbench"), read_folds(STORED / "run")
    assert column(page, "rows", "#scores")[0] == str(len(fold.rows) - 3)
    assert set(column(page, "error", "#worst")) == {"250.0"}
    assert set(page.locator("th small").all_text_contents()) == {"meV/atom"}


def test_the_forces_page_gives_every_error_a_unit_and_stress_in_gpa(visit):
    page = visit("forces")
    assert page.locator("#scores th").count() == page.locator("#scores th small").count() + 3
    assert column(page, "stress", "#scores")[0] == "1.60"
    assert page.locator("figcaption").all_text_contents()[-1] == "Stress, GPa"


def test_the_ordering_page_explains_its_modes_and_links_its_elements(visit):
    page = visit("ordering")
    assert "sp (single point" in page.inner_text("body")
    assert column(page, "rows", "#averages")[1] == "2"
    page.locator(".periodic a", has_text="Cu").first.click()
    assert page.inner_text(":target b") == "Cu"


def test_the_periodic_table_has_each_element_in_its_place():
    places = {cell["symbol"]: (cell["row"], cell["column"]) for cell in periodic_table({})}
    expected = {"H": (1, 1), "He": (1, 18), "B": (2, 13), "Fe": (4, 8), "La": (9, 3)}
    expected |= {"Yb": (9, 16), "Lu": (6, 3), "Ra": (7, 2), "Og": (7, 18)}
    assert expected.items() <= places.items() and len(set(places.values())) == 118


def test_hulls_and_reports_need_no_torch():
    modules = "eform.thermo.references.sources, " + ", ".join(
        f"eform.reports.{name}" for name in ("screen_page", "matbench", "forces", "ordering")
    )
    script = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
