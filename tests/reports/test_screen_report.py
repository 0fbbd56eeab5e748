"""The report, in a real browser."""

import shutil
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from ase.build import bulk
from matplotlib.text import Text
from playwright.sync_api import sync_playwright
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from support import ROOT, salt, toy_rows

import eform
from eform.reports.phase_diagrams import Mark, draw
from eform.reports.screen import BAR_RANGE

MARKUP = "</table><script>document.title='ran'</script><img src=x onerror=alert(1)>"
SHOWN = 10


@pytest.fixture(scope="module")
def screened(tmp_path_factory):
    """The table and the report's path. The report lies alone in a folder."""
    output, alone = tmp_path_factory.mktemp("screened"), tmp_path_factory.mktemp("alone")
    mixed = salt()
    mixed.symbols[0] = "K"
    candidates = {row["id"]: row["atoms"] for row in toy_rows(12)}
    candidates |= {MARKUP: mixed, "gold": bulk("Au"), "argon" + MARKUP: bulk("Ar")}
    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning, match="1 refused"):
        patch.setattr("eform.reports.screen.SHOWN_ROWS", SHOWN)
        patch.setattr("eform.reports.screen.DIAGRAMS", 2)
        eform.screen(
            candidates, ROOT / "examples/reference.extxyz", "matbench", relax=True, output=output
        )
    return pd.read_csv(output / "screen.csv"), (output / "report.html").rename(alone / "r.html")


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, screened):
    """Afterwards, it must have raised no error and asked for no other file."""
    page, trouble, address = browser.new_page(offline=True), [], screened[1].as_uri()
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: request.url == address or trouble.append(request.url))
    page.goto(address)
    yield page
    page.close()
    assert not trouble


def column(page, heading):
    headings = [text.strip() for text in page.locator("#ranking th").all_text_contents()]
    cells = page.locator(f"#ranking td:nth-child({headings.index(heading) + 1})")
    return [text.strip() for text in cells.all_text_contents()]


def test_it_shows_the_table_with_its_bars_and_keeps_text_as_text(page, screened):
    table = screened[0]
    assert column(page, "source") == list(table.source[:SHOWN])
    page.click("#all")
    assert column(page, "source") == list(table.source)
    assert column(page, "relaxed space group") == [str(n) for n in table.relaxed_space_group]
    assert column(page, "energy fell by") == [f"{drop:z.3f}" for drop in table.energy_drop]
    assert column(page, "duplicate of") == list(table.duplicate_of.fillna(""))
    assert column(page, "in the reference as") == list(table.reference_match.fillna(""))
    assert page.locator("#ranking td[title]").count() == table.note.notna().sum() > 0
    best = table.iloc[0]
    expected = f"{best.hull_distance:z.3f} ± {best.high - best.e_form:z.3f}"
    assert column(page, "hull distance")[0] == expected
    near = table.loc[table.hull_distance.abs().idxmin()]
    bar, whole = (page.locator(name).nth(near.name).bounding_box() for name in (".bar i", ".bar"))
    expected = (near.high - near.low) / np.ptp(BAR_RANGE)
    assert bar["width"] / whole["width"] == pytest.approx(expected, abs=0.01)
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 2
    assert page.title() != "ran"
    assert all(text in page.inner_text("body") for text in ("argon" + MARKUP, "mp2019"))


def test_it_sorts_numbers_as_numbers_with_empty_cells_last(page, screened):
    table = screened[0]
    page.click("#all")
    for heading, name in (("formation energy", "e_form"), ("rank", "rank")):
        for ascending in (True, False):
            page.locator("#ranking th", has_text=heading).click()
            expected = table.sort_values(name, ascending=ascending, kind="stable")
            assert column(page, "source") == list(expected.source)


def test_it_filters(page, screened):
    table = screened[0]
    page.click("#all")
    middle = table.hull_distance.median()
    for field, value, kept in (
        ("#text", "GOLD", table.source == "gold"),
        ("#elements", "Cl -Na", table.formula.str.fullmatch("(Li|K|Mg)Cl")),
        ("#distance", str(middle), table.hull_distance <= middle),
        ("#probability", "0.5", table.probability >= 0.5),
    ):
        page.fill(field, value)
        assert 0 < kept.sum() < len(table)
        assert column(page, "source") == list(table.source[kept])
        page.fill(field, "")
    page.check("#new")
    new = table.source[table.duplicate_of.isna() & table.reference_match.isna()]
    assert column(page, "source") == list(new)
    assert len(new) < len(table)
    assert page.inner_text("#count") == f"{len(new)} of {len(table)}"


def test_a_crowded_triangle_has_no_label_on_another():
    rng = np.random.default_rng(0)
    counts = np.unique(rng.integers(1, 6, (25, 3)), axis=0)
    shares = counts / counts.sum(axis=1, keepdims=True)
    formulas = ["Li{}O{}Fe{}".format(*row) for row in counts]
    entries = [PDEntry(symbol, 0) for symbol in ("Li", "O", "Fe")]
    entries += [
        PDEntry(formula, (share @ share - 1) * count.sum())
        for formula, share, count in zip(formulas, shares, counts, strict=True)
    ]
    marks = [Mark(i + 1, formulas[i], tuple(shares[i]), -1, 0.03 * i, 0.02) for i in range(8)]
    figure, unlabelled = draw(PhaseDiagram(entries), (3, 8, 26), marks)
    figure.canvas.draw()
    labels = figure.axes[0].texts
    boxes = [Text.get_window_extent(label) for label in labels]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert sum(label.get_text().startswith("#") for label in labels) == len(marks)
    assert len(unlabelled) < len(labels) / 5
    colors = figure.axes[0].collections[-1].get_array()
    assert sorted(colors) == [mark.distance for mark in marks]
