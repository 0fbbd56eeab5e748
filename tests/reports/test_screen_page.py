"""The report of a screen or a search."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from ase.build import bulk
from pages import LAPTOP, MARKUP, TELEPHONE, boxes, check_any_page, column
from support import ROOT, salt

import eform
from eform.reports import screen_page
from eform.structure.record import as_crystal
from eform.thermo.hull import Hull
from eform.thermo.references.sources import open_reference

SHOWN = 10


def crystal(formula):
    atoms = Atoms(formula, cell=[4, 5, 6], pbc=True)
    atoms.set_scaled_positions(np.random.default_rng(0).random((len(atoms), 3)))
    return as_crystal(atoms)


def crowded_hull():
    """Salts, and 20 or so stable phases in Li-Fe-O."""
    rows = [{"id": MARKUP, "formula": "NaCl", "e_form": -2.1, "atoms": salt()}]
    known = {"KCl": -2.2, "LiCl": -2.1, "ZrCl4": -2.0, "TiO2": -3.4, "Li2O": -2.0, "FeO": -1.6}
    for counts in np.unique(np.random.default_rng(0).integers(1, 6, (22, 3)), axis=0):
        shares = counts / counts.sum()
        known["Li{}O{}Fe{}".format(*counts)] = 3.6 * (shares @ shares - 1)
    rows += [{"formula": formula, "e_form": energy} for formula, energy in known.items()]
    return Hull(open_reference(rows, reference_scale="mp2019"))


def row_of(hull, rank, structure, distance, **cells):
    energy = distance - hull.stability(structure, 0).distance if rank else -1.0
    found = hull.stability(structure, energy)
    return {
        "rank": rank,
        "source": f"candidates/structure_{rank}.cif",
        "formula": structure.formula,
        "e_form": energy,
        "hull_distance": distance,
        "decomposition": " + ".join(f"{x:.3f} {name}" for name, x in found.products.items()),
        "note": found.note,
        **{"std": 0.02, "low": energy - 0.033, "high": energy + 0.033, "seen": False},
        **{"probability": rank and round(1 - rank / 15, 2), "within": 0.05},
        **{"space_group": 225, "relaxed_space_group": 12, "energy_drop": 0.3},
        **{"steps": 31, "volume_change": -0.04, "duplicate_of": None, "reference_match": None},
        "reference_lowest": found.lowest_id,
        "above_reference_lowest": found.above_lowest if found.lowest_id else None,
        **{"hull_distance_with_finds": rank and max(distance, 0), "check_hull_distance": distance},
        "short_list": None,
    } | cells


@pytest.fixture(scope="module")
def screened():
    hull = crowded_hull()
    formulas = ("KCl", "Li2ZrCl6", "LiFeO2", "TiO", "Li5FeO4", "NaKLiCl3", "Na", "Ti2O3", "LiCl")
    crystals = [as_crystal(salt()), *map(crystal, formulas), crystal("NaKCl2"), crystal("Li3FeO3")]
    cells = {1: {"reference_match": MARKUP}, 2: {"reference_match": "mp-23193"}}
    cells |= {3: {"short_list": 1}, 5: {"source": MARKUP, "note": MARKUP}}
    cells |= {6: {"origin": "mp-19511 (Li5AlO4), substituted"}, 11: {"duplicate_of": MARKUP}}
    rows = [
        row_of(hull, rank, one, round(0.02 * rank - 0.07, 3), **cells.get(rank, {}))
        for rank, one in enumerate(crystals, 1)
    ]
    crystals.append(as_crystal(bulk("Au")))
    return [*rows, row_of(hull, None, crystals[-1], None, source="gold")], crystals, hull


@pytest.fixture(scope="module")
def folder(tmp_path_factory, screened):
    folder = tmp_path_factory.mktemp("pages")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(screen_page, "SHOWN_ROWS", SHOWN)
        screen_page.write_screen_page(
            folder / "screen.html", *screened, [("argon" + MARKUP, "no Ar")], "mp2019", MARKUP
        )
    (folder / "elsewhere.html").write_text("<p>Another page")
    return folder


def formulas(page):
    return column(page, "formula")


def test_it_keeps_text_as_text_and_fits_everywhere(visit):
    check_any_page(visit("screen", TELEPHONE))


def test_the_ranking_shows_the_table_with_its_bars(visit, screened):
    page, table = visit("screen"), pd.DataFrame(screened[0])
    assert formulas(page) == list(table.formula[:SHOWN])
    page.click("#more")
    assert column(page, "came from") == list(table.origin.fillna(table.source))
    assert column(page, "hull distance")[::12] == ["-0.050 ± 0.033", "–"]
    assert column(page, "with the finds")[2:4] == ["0.000", "0.010"]
    assert column(page, "status")[10] == f"duplicate of {MARKUP}"
    assert column(page, "space group")[0] == "225 → 12"
    assert column(page, "status")[1:4] == ["known: mp-23193", "short list 1", "new"]
    page.emulate_media(media="print")
    bar, whole = (np.diff(boxes(page, name)[3, ::2]) for name in (".bar i", ".bar"))
    assert bar / whole == pytest.approx(0.066 / np.ptp(screen_page.BAR_RANGE), abs=0.01)
    assert page.eval_on_selector(".bar", "bar => getComputedStyle(bar).printColorAdjust") == "exact"


def test_the_ranking_fits_a_laptop_and_keeps_its_headings_rank_and_formula_in_view(visit):
    page = visit("screen", (LAPTOP[0], 300))
    assert boxes(page, "#ranking")[0, 2] <= LAPTOP[0]
    page.locator("#ranking tbody tr").nth(6).evaluate("row => row.scrollIntoView()")
    assert boxes(page, "#ranking th")[:, 1] == pytest.approx(0, abs=1)
    page.set_viewport_size({"width": TELEPHONE[0], "height": 400})
    page.eval_on_selector(".scrolls", "box => { box.scrollIntoView(); box.scrollTo(2000, 150) }")
    headings, cells = boxes(page, "#ranking th"), boxes(page, "#ranking tbody tr:last-child td")
    assert headings[:, 1] == pytest.approx(0, abs=1)
    assert 0 <= cells[0, 0] < cells[1, 0] < TELEPHONE[0] / 2 and cells[2, 0] < 0


def test_it_sorts_numbers_as_numbers_with_empty_cells_last(visit, screened):
    page, table = visit("screen"), pd.DataFrame(screened[0])
    page.click("#more")
    for name, ascending in product(("e_form", "rank"), (True, False)):
        page.click(f"th[data-name={name}]")
        assert formulas(page) == list(table.sort_values(name, ascending=ascending).formula)


def test_the_filters_understand_what_people_type_or_say_why_not(visit, screened):
    page, everything = visit("screen"), [row["formula"] for row in screened[0]]
    page.click("#more")
    for field, typed, expected, hint in (
        ("#text", "GOLD", ["Au"], ""),
        ("#elements", "Cl-Li-Zr", [everything[2]], ""),
        ("#elements", "TiO", ["TiO", "Ti2O3"], ""),
        ("#elements", "cl, -Na -LI", ["KCl"], ""),
        ("#elements", "Xx", everything, "“Xx” is not an element"),
        ("#elements", "Pu", [], "No row passes"),
        ("#distance", "0", everything[:3], ""),
        ("#distance", "50", everything[:-1], "50 meV is 0.05"),
        ("#probability", "0.7", everything[:4], ""),
        ("#probability", "30", everything[:10], "taken as 30%"),
    ):
        page.fill(field, typed)
        assert formulas(page) == expected
        assert hint in (said := page.inner_text("#hint")) and bool(hint) == bool(said)
        page.click("#clear")
    assert (formulas(page), page.input_value("#probability")) == (everything, "")


def test_back_finds_the_filters_and_the_rows_as_they_were_left(visit):
    page = visit("screen")
    page.check("#new")
    page.fill("#elements", "Cl")
    page.click("th[data-name=e_form]")
    left = formulas(page)
    assert len(left) == 3 and "NaCl" not in left
    visit("elsewhere").go_back()
    page.wait_for_selector("#filters")
    assert page.is_checked("#new") and page.input_value("#elements") == "Cl"
    assert formulas(page) == left


def test_a_row_opens_its_structure_and_its_diagram(visit):
    page = visit("screen", TELEPHONE)
    page.click("#more")
    page.click("#ranking td button")
    # A cube of rock salt, with the atoms on its faces.
    assert [page.locator(f".structure {part}").count() for part in ("circle", ".bond")] == [27, 54]
    assert "5.64 × 5.64 × 5.64 Å" in page.inner_text("dialog")
    assert f"{MARKUP}; this crystal lies 0.050 eV/atom below it" in page.inner_text("dialog dl")
    ring, phases = boxes(page, "dialog .ring")[0], boxes(page, "dialog .phase")
    assert ring[::2].mean() == pytest.approx(phases[:, ::2].mean(), abs=1)
    assert ring[1::2].mean() > phases[:, 1::2].mean(axis=1).max()
    before = boxes(page, ".structure circle")
    page.press(".structure", "ArrowRight")
    assert not np.allclose(boxes(page, ".structure circle"), before)
    captions = []
    while page.is_enabled("#next"):
        page.evaluate("document.getElementById('next').click()")
        captions.append(page.locator("dialog figcaption b").last.inner_text())
    assert captions[1] == "Phase diagram of Cl-Li-Zr"
    assert captions[5:7] == ["Energy above the stable phases"] * 2
    assert captions[-1] == "No phase diagram"


def test_new_crystals_get_the_diagrams_and_each_label_points_to_its_phase(visit, folder, screened):
    screen_page.write_screen_page(folder / "short.html", *screened)
    page = visit("short")
    names = page.locator("#gallery figcaption").all_text_contents()
    assert [name.split()[-1] for name in names[:3]] == ["Cl-Li-Zr", "Fe-Li-O", "O-Ti"]
    crowded = "#gallery figure:nth-child(2)"
    dots = boxes(page, f"{crowded} .phase").reshape(-1, 2, 2).mean(axis=1)
    phases = page.locator(f"{crowded} .phase").all_text_contents()
    assert len(phases) == len(screened[2].diagram((3, 8, 26)).stable_entries) > 15
    labels = boxes(page, f"{crowded} .label")
    for a, b in combinations(labels, 2):
        assert (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).min() < 2
    starts = page.eval_on_selector_all(
        f"{crowded} .label",
        """all => all.map(({textContent, previousSibling: line}) => {
            const start = line.matches('.leader') && new DOMPoint(line.x1.baseVal.value,
                line.y1.baseVal.value).matrixTransform(line.getScreenCTM());
            return [textContent.normalize('NFKC'), start && [start.x, start.y]];
        })""",
    )
    named = [(*start, box) for start, box in zip(starts, labels, strict=True) if start[0] in phases]
    assert len(named) > len(phases) / 2
    for name, start, box in named:
        nearest = np.array(start) if start else np.clip(dots, box[:2], box[2:])
        assert phases[np.linalg.norm(dots - nearest, axis=1).argmin()] == name


def test_a_search_shows_where_each_row_came_from_and_its_distance_with_the_finds(visit, folder):
    reference, output = ROOT / "examples/reference.extxyz", folder / "found"
    table = eform.search("KNaCl2", reference, effort=0.02, max_atoms=4, workers=1, output=output)
    page = visit("found/report")
    assert column(page, "came from") == list(table.origin)
    assert column(page, "with the finds") == [f"{x:z.3f}" for x in table.hull_distance_with_finds]
    page.click("#ranking td button")
    assert "Phase diagram of Cl-K-Na" in page.inner_text("dialog")


def test_ten_thousand_rows_stay_light(visit, folder, screened):
    rows, crystals, hull = screened
    screen_page.write_screen_page(
        folder / "long.html", rows[2:4] * 5001, crystals[2:4] * 5001, hull
    )
    assert (folder / "long.html").stat().st_size < 1e6
    page = visit("long")
    assert page.locator("#ranking tbody tr").count() == screen_page.SHOWN_ROWS
    assert "10000 of 10000 rows, the first 200 shown" in page.inner_text("#count")
