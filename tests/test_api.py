import io
from dataclasses import replace
from unittest.mock import Mock

import nbformat
import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from nbclient import NotebookClient
from pymatgen.entries.computed_entries import ComputedStructureEntry
from pymatgen.io.ase import AseAtomsAdaptor
from support import ROOT, random_model, read_csv, salt

import eform
from eform import progress
from eform.potential.domain import TOO_DENSE, OutOfDomainWarning
from eform.potential.target import Target

EXAMPLES = ROOT / "examples"
REFERENCE = EXAMPLES / "reference.extxyz"
COLUMNS = ["source", "formula", "e_form", "std", "low", "high", "seen", "note"]


@pytest.fixture(scope="module")
def model():
    return eform.load("matbench")


def test_predict_takes_structures_as_people_hold_them(model, tmp_path):
    salt().write(tmp_path / "salt.cif")
    structure = AseAtomsAdaptor.get_structure(salt())
    forms = [salt(), structure, structure.as_dict(), tmp_path / "salt.cif", str(tmp_path)]
    tables = [eform.predict(inputs, model) for inputs in (*forms, forms, iter(forms))]
    assert [len(table) for table in tables] == [1] * 5 + [5, 5]
    for table in tables:
        assert (list(table), table.attrs) == (COLUMNS, {"unit": "eV/atom", "scale": "mp2019"})
        np.testing.assert_allclose(table.e_form, model.predict(salt())[0], atol=1e-5)
        assert ((table.low < table.e_form) & (table.e_form < table.high)).all()
    assert list(eform.predict({"mine": salt()}, model).source) == ["mine"]
    assert list(eform.predict([], model)) == COLUMNS


def test_an_entry_gives_its_structure(model):
    entry = ComputedStructureEntry(AseAtomsAdaptor.get_structure(salt()), -27.0)
    for inputs in (entry, [entry]):
        assert list(eform.predict(inputs, model).e_form) == pytest.approx(model.predict(salt()))


def test_a_calculator_is_no_model():
    with pytest.raises(eform.InputError, match=r"model must be a name.*not Calculator"):
        eform.predict(salt(), eform.Calculator("matbench"))


def test_a_column_keeps_its_index_and_a_refusal_keeps_its_row(model):
    structures = [AseAtomsAdaptor.get_structure(atoms) for atoms in (salt(), bulk("Ar"))]
    mine = pd.DataFrame({"structure": [*structures, None]}, index=["a", "b", "c"])
    with pytest.warns(UserWarning, match="2 refused.*never saw Ar"):
        table = mine.join(eform.predict(mine.structure, model))
    assert list(table.e_form.isna()) == [False, True, True]
    assert "NoneType" in table.note["c"]
    with pytest.raises(eform.InputError, match="one column"):
        eform.predict(mine, model)


def test_text_that_is_no_path_costs_its_own_row(model):
    texts = ["", AseAtomsAdaptor.get_structure(salt()).to(fmt="cif"), "x" * 5000]
    with pytest.warns(UserWarning, match="3 refused.* 0: the text is no path"):
        table = eform.predict([*texts, salt()], model)
    assert list(table.e_form.isna()) == [True, True, True, False]


def test_atoms_need_a_cell_and_a_forgotten_pbc_is_refused(model):
    with pytest.warns(UserWarning, match="no cell"):
        assert eform.predict(Atoms("Cu"), model).e_form.isna().all()
    (opened := salt()).pbc = False
    with pytest.warns(UserWarning, match="refused.*pbc=True"):
        assert eform.predict(opened, model).e_form.isna().all()


def test_a_doubt_is_a_warning_and_a_note(model):
    with pytest.warns(OutOfDomainWarning, match="1 in doubt.* 1: the volume is far below"):
        table = eform.predict([salt(), bulk("MgO", "rocksalt", 3.0)], model)
    assert list(table.note) == ["", TOO_DENSE]
    with pytest.warns(OutOfDomainWarning, match="1 in doubt.* 1: the volume is far below"):
        eform.screen([salt(), bulk("MgO", "rocksalt", 3.0)], REFERENCE, model)


def test_another_property_has_its_name_and_unit():
    gaps = eform.Predictor(replace(random_model(), target=Target("gap", "eV")))
    with pytest.warns(UserWarning, match="no calibration"):
        table = eform.predict(salt(), gaps)
    assert (table.columns[2], table.attrs) == ("gap", {"unit": "eV", "scale": None})
    assert table[["std", "low", "high", "seen"]].isna().all(axis=None)
    for function in (eform.relax, eform.screen):
        with pytest.raises(eform.InputError, match=r"predicts gap \(eV\)"):
            function(salt(), model=gaps)


def test_relax_gives_the_ends_and_leaves_the_starts(model):
    start = bulk("MgO", "rocksalt", 4.5).repeat((2, 1, 1))
    start.set_constraint(FixAtoms([0]))
    before = start.copy()
    with pytest.warns(UserWarning, match="1 refused"):
        table = eform.relax([start, bulk("Ar")], model, "mp2020", rattle=0.05)
    assert list(table) == [*COLUMNS, "atoms", "converged", "steps", "volume_change"]
    end, refused = table.itertuples()
    assert (start, end.converged, refused.atoms) == (before, True, None)
    assert end.volume_change == pytest.approx(end.atoms.get_volume() / start.get_volume() - 1)
    assert not end.atoms.positions[0].any()
    (again,) = eform.predict(end.atoms, model, "mp2020").itertuples()
    assert end.e_form == pytest.approx(again.e_form, abs=1e-5)
    assert end.std == pytest.approx(model.relaxed_std(again.std), rel=1e-3)


@pytest.mark.filterwarnings("ignore:the model has no calibration")
def test_relax_converts_a_model_of_total_energies():
    totals = eform.Predictor(replace(random_model(), target=Target("energy", scale="total")))
    relaxed = eform.relax(salt(), totals, "mp2020", steps=0)
    assert relaxed.e_form[0] == pytest.approx(eform.predict(salt(), totals, "mp2020").e_form[0])


def test_screen_gives_the_table_of_its_file(model, tmp_path):
    table = eform.screen(EXAMPLES / "candidates", REFERENCE, model, relax=True, output=tmp_path)
    assert list(table) == list(read_csv(tmp_path / "screen.csv")[0])
    assert list(table.hull_distance) == list(pd.read_csv(tmp_path / "screen.csv").hull_distance)
    assert table.equals(eform.screen(EXAMPLES / "candidates", REFERENCE, model, relax=True))


def test_screen_rattles_unless_told_not_to(saddle_model):
    model = eform.load(saddle_model)
    start, reference = bulk("Cu", "sc", 2.4), pd.DataFrame({"formula": ["Cu"], "e_form": [0.0]})
    reference["scale"] = "mp2019"
    kept, rattled = (
        eform.screen(start, reference, model, relax=True, **options).iloc[0]
        for options in ({"rattle": 0}, {})
    )
    assert (kept.space_group, kept.relaxed_space_group, rattled.space_group) == (221, 221, 221)
    assert rattled.relaxed_space_group != 221
    assert rattled.energy_drop == pytest.approx(model.predict(start)[0] - rattled.e_form, abs=1e-5)
    assert rattled.energy_drop > kept.energy_drop + 0.1


def test_what_is_left_of_the_rattle_does_not_lower_the_space_group(saddle_model, monkeypatch):
    model = eform.load(saddle_model)
    (mixed := bulk("NaCl", "rocksalt", 5.69, cubic=True)).symbols[0] = "K"

    def group():
        return eform.screen(mixed, REFERENCE, model, relax=True).relaxed_space_group[0]

    assert group() == 221
    monkeypatch.setattr("eform.screening.symmetry.SAME_ENERGY", -1)  # as if it gained energy
    assert group() < 221


def test_screen_finds_duplicates_and_the_reference_s_own_crystals(model, tmp_path):
    known = bulk("NaCl", "rocksalt", 5.7)
    known.info = {"id": "known-1", "e_form": -2.1, "scale": "mp2019"}
    known.write(tmp_path / "reference.extxyz")
    candidates = {
        "cube": salt(),
        "stretched": bulk("NaCl", "rocksalt", 6.1),
        "other": bulk("NaCl", "cesiumchloride", 3.5),
    }
    table = eform.screen(candidates, tmp_path / "reference.extxyz", model).set_index("source")
    assert table.duplicate_of.dropna().to_dict() == {"stretched": "cube"}
    assert table.reference_match.dropna().to_dict() == {"cube": "known-1", "stretched": "known-1"}


def test_distances_agree_between_scales_when_the_reference_is_converted(model):
    reference = pd.DataFrame({"formula": ["MgO"], "e_form": [-3.0]})
    rows = [
        eform.screen(bulk("MgO", "rocksalt", 4.3), reference, model, s, reference_scale="mp2019")
        for s in ("mp2019", "mp2020", "total")
    ]
    table = pd.concat(rows)
    assert list(table.scale) == ["mp2019", "mp2020", "total"]
    assert table.e_form.nunique() == 3
    np.testing.assert_allclose(table.hull_distance, rows[0].e_form[0] + 3, atol=1e-5)


def test_a_table_of_formulas_gets_no_advice_about_training(model, tmp_path, caplog):
    (path := tmp_path / "known.csv").write_text("formula,energy\nNaCl,-2.0\nKCl,-2.2\n")
    (row,) = eform.screen(salt(), path, model, reference_scale="mp2019").itertuples()
    assert row.hull_distance == pytest.approx(row.e_form + 2)
    assert "data.label" not in caplog.text


def test_a_screen_says_what_it_cannot_honour(model):
    with pytest.raises(eform.InputError, match="need --relax"):
        eform.screen(salt(), REFERENCE, model, fix_cell=True)
    with pytest.raises(eform.InputError, match="must be an ASE calculator"):
        eform.screen(salt(), REFERENCE, model, check="sevennet")
    with pytest.raises(eform.InputError, match="has no structures"):
        eform.screen(salt(), {"NaCl": -2.0}, model, reference_scale="mp2019", check=EMT())


@pytest.mark.filterwarnings("ignore:the model has no calibration")
def test_a_screen_keeps_no_outcome_from_before_a_calibration(model, tmp_path):
    tables = [
        eform.screen(salt(), REFERENCE, one, output=tmp_path, force=True)
        for one in (eform.Predictor(replace(model.model, calibration={})), model)
    ]
    assert [table["std"].isna()[0] for table in tables] == [True, False]


@pytest.mark.parametrize("terminal", [True, False])
def test_a_bar_stays_out_of_logs(monkeypatch, terminal):
    class Stream(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr("sys.stderr", stream := Stream())
    assert list(progress.progress(range(3), "Counting")) == [0, 1, 2]
    assert ("Counting" in stream.getvalue()) == terminal


def test_a_log_gets_plain_lines_now_and_then(monkeypatch, capsys):
    monkeypatch.setattr(progress, "time", Mock(monotonic=lambda: 25 * len(done)))
    done = []
    for item in progress.logged_progress(range(7), "EMT", 7):
        done.append(item)
    assert capsys.readouterr().err == "EMT: 3 of 7 done\nEMT: 6 of 7 done\n"


def test_the_example_notebook_runs_and_shows_bars(tmp_path):
    notebook = nbformat.read(EXAMPLES / "screening.ipynb", 4)
    check = "eform.progress.DELAY = 0\n_ = eform.predict(salt)\nassert len(short_list)"
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    (tmp_path / "reference.extxyz").write_bytes(REFERENCE.read_bytes())
    NotebookClient(notebook, timeout=600, startup_timeout=600).execute(cwd=tmp_path)
    assert "Predicting" in str(notebook.cells[-1].outputs)
    assert list(tmp_path.glob("screened/short_list/*/POSCAR"))
