import shutil
from itertools import islice
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.spacegroup import crystal as from_space_group
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FIXTURES, ROOT, read_csv

from eform import InputError, predict, screen, search
from eform.cli.main import run
from eform.screening import job
from eform.screening.matching import Shape
from eform.screening.row import COLUMNS, OF_REFERENCE, Row
from eform.screening.search.derivatives import Parents
from eform.screening.search.explore import _distinct
from eform.screening.search.random_cells import mutants, random_cells, random_supercell
from eform.screening.search.substitution import Templates
from eform.screening.search.target import formula_of, parse_formula, parse_system
from eform.structure.neighbors import pairs_within
from eform.structure.record import as_crystal
from eform.structure.symmetry import group_and_size
from eform.thermo.references.sources import open_reference

REFERENCE = ROOT / "examples/reference.extxyz"
QUICK = {"effort": 0.02, "max_atoms": 8, "workers": 1}


@pytest.fixture(scope="module")
def without_salt(tmp_path_factory):
    kept = [atoms for atoms in ase.io.read(REFERENCE, ":") if set(atoms.symbols) != {"Na", "Cl"}]
    ase.io.write(path := tmp_path_factory.mktemp("search") / "reference.extxyz", kept)
    return path


def test_a_formula_s_ground_state_is_found_and_shown_once(without_salt):
    table = search("NaCl", without_salt, **QUICK)
    assert list(table) == [*COLUMNS, "origin", "atoms"]
    best = table.iloc[0]
    assert (best.source, best.relaxed_space_group, best.known) == ("NaCl-1", 225, False)
    assert list(table["rank"]) == list(range(1, len(table) + 1))
    assert table.origin.str.contains("random cell").any()
    assert not table.note.str.contains("another structure").any()
    first, *others = (Shape(as_crystal(atoms)) for atoms in table.atoms)
    assert others
    assert not list(first.matches(others))
    # This reference has no Na-Cl compound left, so nobody can say that these are stable.
    assert (table.probability.isna().all(), table.short_list.isna().all()) == (True, True)


def test_a_system_s_compounds_compete_and_known_ones_are_not_short_listed(tmp_path, monkeypatch):
    rounds = ((30, 0.003, 6, 8), (4, 0.004, 2, 8))
    monkeypatch.setattr("eform.screening.search.explore.ROUNDS", rounds)
    table = search("Na-K-Cl", REFERENCE, output=tmp_path, max_atoms=4, workers=1)
    salts = table[table.known]
    assert set(salts.formula) == {"NaCl", "KCl"}
    listed = table.dropna(subset="short_list").sort_values("short_list")
    assert len(listed) == len(read_csv(tmp_path / "short_list.csv")) > 0
    assert (listed.hull_distance_with_finds <= 0.05).all()
    assert not listed.known.any()
    assert (table.hull_distance_with_finds >= table.hull_distance - 1e-6).all()
    assert table.formula.str.match(r"K\d*Na\d*Cl").any()


@pytest.mark.filterwarnings("ignore::eform.OutOfDomainWarning")
def test_a_false_minimum_is_not_short_listed_and_pushes_no_sound_find_off_the_hull(tmp_path):
    known = [bulk("Li"), bulk("Pd"), bulk("LiPd", "cesiumchloride", 2.98)]
    for atoms, energy in zip(known, predict(known).e_form, strict=True):
        atoms.info["e_form"] = energy + 0.2 * (len(atoms) > 1)
    ase.io.write(path := tmp_path / "reference.extxyz", known)
    sound = bulk("Li2Pd", "fluorite", 5.9)
    false = ase.io.read(FIXTURES / "Li3Pd_false_minimum.extxyz")  # three Li atoms 1.2 Å apart
    alone, both = (
        screen(starts, path, reference_scale="mp2020").set_index("formula")
        for starts in ([sound], [sound, false])
    )
    assert both.hull_distance["Li3Pd"] < -0.5 and both.short_list.isna()["Li3Pd"]
    assert both.hull_distance_with_finds["Li2Pd"] == alone.hull_distance_with_finds["Li2Pd"]


def test_a_stopped_search_goes_on_to_the_table_of_its_seed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments = ["KCl", f"--reference={REFERENCE}", "--effort=0.02", "--max-atoms=8"]
    relaxed, real = [], job.relax_all
    monkeypatch.setattr(job, "relax_all", lambda *given: relaxed.append(1) or real(*given))
    assert run("search", [*arguments, "--output=whole", "--workers=1"]) == 0
    assert "known as KCl" in capsys.readouterr().out

    shutil.copytree("whole/.progress", "out/.progress")
    record = Path("out/.progress/run.json")
    record.write_text(record.read_text().replace('"finished": true', '"finished": false'))
    lost = sorted(Path("out/.progress").glob("shard-*"))[::2]
    for shard in lost:
        shard.unlink()
    assert run("search", [*arguments, "--output=out", "--effort=1"]) == 1
    assert "began with search.effort=0.02" in capsys.readouterr().err
    relaxed.clear()
    assert run("search", [*arguments, "--output=out", "--workers=1"]) == 0
    assert 0 < len(relaxed) <= len(lost)  # two stages may share a structure
    assert read_csv("out/screen.csv") == read_csv("whole/screen.csv")
    assert run("search", [*arguments, "--output=other", "--workers=1", "--seed=1"]) == 0
    assert read_csv("other/screen.csv") != read_csv("whole/screen.csv")


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("BaXxS3", "'Xx' is not an element"),
        ("Ba-Zz-S", "'Zz' is not an element"),
        ("nacl", "is not understood"),
        ("", "is not understood"),
        ("Na(Cl", "is not a formula"),
        ("Li-Na-K-Rb-Cl", "up to 4 elements"),
        ("Na-Na", "has one element"),
        ("LiNaKRbCsFCl", "up to 6 elements"),
        ("Na99Cl100", "needs a cell of 199 atoms"),
        ("Na K Cl", "give NaKCl or Na-K-Cl"),
        ("CuSO4.5H2O", r"as in CuSO4\*5H2O"),
        ("CaCl2.2H2O", "may be a decimal point"),
        ("Al2O3.2SiO2", "may be a decimal point"),
        ("NaRn", "never saw Rn"),
        ("Na-Au", "the reference has no Au at all"),
        ("absent.cif", "cannot be read"),
        (ROOT / "examples/POSCAR", "is no CIF"),
        (bulk("Cu"), "no partly occupied site"),
    ],
)
def test_what_cannot_be_searched_is_refused_at_once(target, cause, monkeypatch):
    monkeypatch.delattr(job.Job, "evaluate")
    with pytest.raises(InputError, match=cause):
        search(target, REFERENCE)


def test_a_reference_of_formulas_has_no_prototypes():
    with pytest.raises(InputError, match="has no structures"):
        search("NaCl", {"NaCl": -2.1}, reference_scale="mp2020")


def test_targets_are_read_as_people_write_them(capsys):
    forms = [
        "Ca(OH)2",
        "CaO₂H₂",
        "Ca2 O4 H4",
        "Ca0.5OH",
        "CaO·H2O",
        "Ca2O2 * 2H2O",
        "Ca0.5O0.5*0.5H2O",
    ]
    assert parse_formula("Ba0.67Sr0.33TiO3", 40) == parse_formula("Ba2SrTi3O9", 40)
    assert "rounded to Ba2SrTi3O9" in capsys.readouterr().err
    assert parse_formula("Mg(OH)1.5(NO3)0.5", 40) == parse_formula("Mg2H3NO6", 40)
    assert parse_formula("Li1.5Al0.5Ge1.5(PO4)3", 40) == parse_formula("Li3AlGe3P6O24", 40)
    assert {parse_formula(text, 40) for text in forms} == {(1, 1, 8, 8, 20)}
    assert {parse_system(text) for text in ("Ba-Zr-S", "s – ba – zr")} == {(16, 40, 56)}


def test_a_find_that_a_known_crystal_also_relaxes_to_keeps_that_origin():
    salt, known = bulk("NaCl", "rocksalt", 5.6), "mp-1" + OF_REFERENCE
    starts = [(salt, "a random cell"), (salt * (2, 1, 1), known)]
    rows = [Row(one, as_crystal(one), 0.0, origin=origin) for one, origin in starts]
    assert [(row.origin, len(row.crystal)) for row in _distinct(rows)] == [(known, 2)]


def test_a_prototype_is_tried_once_from_its_most_alike_compound(without_salt):
    templates = Templates(open_reference(without_salt), 8)
    ((origin, atoms),) = templates.starts((11, 17))
    assert group_and_size(as_crystal(atoms)) == (225, 2)
    assert origin.count(" for ") == 1


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([(14,), (8, 8, 22), (8, 8, 8, 22, 38)]))
def test_random_cells_have_their_formula_their_symmetry_and_room(seed, formula):
    origin, atoms = next(random_cells(formula, 13.0, 12, np.random.default_rng(seed)))
    crystal = as_crystal(atoms)
    assert (formula_of(atoms.numbers.tolist()), len(atoms) <= 12) == (formula, True)
    assert not len(pairs_within(crystal, 0.95).distance)
    assert group_and_size(crystal)[0] > 1 or origin.endswith(" 1")


def test_a_mutant_s_larger_cell_is_a_supercell_of_its_parent():
    class Calm:
        """Random choices, but no noise and no exchange."""

        integers, choice = (rng := np.random.default_rng(0)).integers, rng.choice
        random, uniform = staticmethod(lambda: 0.5), staticmethod(lambda *_: 0.0)
        normal = staticmethod(lambda scale, size: np.zeros(size))

    parent = bulk("ZnO", "wurtzite", 3.25)
    rows = [Row(parent, as_crystal(parent), 0.0, origin="it")]
    for _, atoms in islice(mutants(rows, 16, Calm), 6):
        assert (len(atoms), group_and_size(as_crystal(atoms))) == (16, (186, 4))


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(1, 3))
def test_a_random_supercell_is_the_same_crystal(seed, cells):
    atoms = random_supercell(bulk("ZnO", "wurtzite", 3.25), cells, np.random.default_rng(seed))
    assert (len(atoms), group_and_size(as_crystal(atoms))) == (4 * cells, (186, 4))


def test_a_ternary_is_derived_from_the_lowest_binary_in_distinct_orderings():
    sites, cell = [(1 / 3, 2 / 3, 1 / 4), (5 / 6, 2 / 3, 1 / 4)], [5.76, 5.76, 4.65, 90, 90, 120]
    binaries = {
        "CsCl": (bulk("NbTi", "cesiumchloride", 3.27), 0.1),
        "Ti3Al": (from_space_group(["Al", "Ti"], sites, spacegroup=194, cellpar=cell), 0.0),
        "too high": (bulk("AlTi", "cesiumchloride", 3.2), 0.3),
    }
    rows = [Row(one, as_crystal(one), 0.0, origin=name) for name, (one, _) in binaries.items()]
    parents = Parents(rows, [far for _, far in binaries.values()], 1 - np.eye(119), max_atoms=8)
    starts = list(parents.starts(formula := (13, 22, 22, 41), np.random.default_rng(1)))
    assert {formula_of(atoms.numbers.tolist()) for _, atoms in starts} == {formula}
    origins = [origin for origin, _ in starts]
    assert origins[:2] == ["Ti3Al, then Nb for some Ti"] * 2
    assert set(origins[2:]) == {"CsCl, then Al for some Nb"}
    groups = [group_and_size(as_crystal(atoms))[0] for _, atoms in starts[:2]]
    assert len(set(groups)) == 2 and 63 in groups  # Cmcm is the O phase of Ti2NbAl
