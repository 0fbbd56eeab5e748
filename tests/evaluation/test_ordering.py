from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from calculators import Troubled, downloading, fragile_eform
from support import FIXTURES, read_csv, toy_rows, toy_settings, write_parquet

from eform import InputError
from eform.cli import main
from eform.cli.evaluate_ordering import _potential
from eform.data.corpus import Corpus, Polymorph
from eform.data.corpus_sources import CorpusSettings, open_corpus
from eform.data.folds import split_rows
from eform.evaluation.ordering.leaderboard import collect
from eform.evaluation.ordering.runner import run_potential
from eform.potential import named
from eform.potential.ase_potential import Potential
from eform.potential.domain import TOO_OPEN
from eform.relax.options import RelaxOptions
from eform.reports.ordering import write_report
from eform.structure.record import as_crystal
from eform.structure.symmetry import prototype
from eform.training.run.fold import train_fold

BFGS = RelaxOptions(optimizer="BFGS")
COPPER = [
    Polymorph(f"<i>{name}", as_crystal(bulk("Cu", name, a)), energy)
    for name, a, energy in (("fcc", 3.6, 0), ("bcc", 2.87, 0.04), ("sc", 2.4, 0.4))
]


def corpus_with(*elements):
    others = [Polymorph(symbol, as_crystal(bulk(symbol)), 0.0) for symbol in elements]
    return Corpus("<b>toy", others + COPPER)


def ranked(name, make, seen=None):
    return Potential(make, {"name": name, "identity": {}, "seen": seen})


def troubled(folder):
    return ranked("troubled", partial(Troubled, folder))


def test_a_dead_worker_is_replaced_and_a_row_that_kills_twice_is_an_error(tmp_path):
    corpus = corpus_with("Ag", "Au")
    run_potential(troubled(tmp_path), corpus, ["hydro"], tmp_path, BFGS, workers=2)
    rows = collect(corpus, [tmp_path]).rows.set_index("id")
    assert (tmp_path / "died-Ag-1").exists()
    assert rows.status.tolist() == ["done", "error", "done", "done", "done"]
    assert "died twice" in rows.error["Au"]


def test_other_troubles_become_rows_and_their_text_stays_text(tmp_path):
    corpus = corpus_with("Ni", "Pd", "Al", "Ar", "Pt")
    run_potential(troubled(tmp_path), corpus, ["full"], tmp_path, BFGS, timeout=8)
    standings = collect(corpus, [tmp_path])
    standings.write(tmp_path)
    rows = {row["id"]: row for row in read_csv(tmp_path / "rows.csv")}
    assert "timed out" in rows["Ni"]["error"]
    assert "ran away" in rows["Al"]["error"]
    assert rows["Pd"]["error"] == "'=bad <b>row</b>"
    assert (rows["Ar"]["status"], rows["Pt"]["status"]) == ("unsupported", "done")
    (line,) = read_csv(tmp_path / "leaderboard.csv")
    assert [float(line[key]) for key in ("mean_spearman", "coverage")] == pytest.approx([1, 4 / 7])
    write_report(standings, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;toy" in page
    assert "&lt;i&gt;fcc" in page


def test_rows_relaxed_together_end_as_they_do_alone(tmp_path):
    radon = Polymorph("Rn", as_crystal(bulk("Rn", "fcc", 7.0)), 0.0)  # no model knows it
    corpus, potential = Corpus("toy", [radon, *COPPER]), ranked("eform", fragile_eform)
    tables = []
    for size in (1, 3):
        folder, modes = tmp_path / str(size), ["hydro", "full"]
        run_potential(potential, corpus, modes, folder, BFGS, batch_rows=size)
        tables.append(collect(corpus, [folder]).rows)
    alone, together = tables
    assert together.status.tolist() == ["unsupported", "done", "done", "done"] * 2
    for column in ("energy", "steps", "volume_change"):
        assert list(together[column]) == pytest.approx(list(alone[column]), abs=1e-6, nan_ok=True)


def test_a_row_that_spoils_its_group_is_the_only_error(tmp_path):
    corpus, potential = corpus_with("Au", "Ag", "Ni"), ranked("eform", fragile_eform)
    run_potential(potential, corpus, ["hydro"], tmp_path, BFGS, batch_rows=2)
    rows = collect(corpus, [tmp_path]).rows.set_index("id")
    assert rows.status.tolist() == ["error", "done", "error", "done", "done", "done"]
    assert "died twice" in rows.error["Au"]
    assert "tripped" in rows.error["Ni"]


def test_a_healthy_worker_gets_to_clean_up(tmp_path):
    run_potential(troubled(tmp_path), corpus_with(), ["sp"], tmp_path, BFGS, workers=1)
    assert (tmp_path / "cleaned-up").exists()


def test_the_same_call_resumes_and_another_potential_is_refused(tmp_path):
    corpus = corpus_with("Pd")
    run = partial(run_potential, troubled(tmp_path), corpus, ["sp"], tmp_path)
    run(BFGS)
    saved = tmp_path / "potentials/troubled/rows.jsonl"
    saved.write_text(saved.read_text()[:-30])
    assert collect(corpus, [tmp_path]).leaderboard.pending.item() == 1
    (tmp_path / "tried-Pd").unlink()
    run(BFGS)
    assert not (tmp_path / "tried-Pd").exists()
    assert collect(corpus, [tmp_path]).rows.status.tolist() == ["error", "done", "done", "done"]
    with pytest.raises(InputError, match=r"relax\.fmax=0\.01"):
        run(replace(BFGS, fmax=0.1))


def test_separate_runs_merge_with_one_set_of_unseen_rows(tmp_path):
    corpus, folders = corpus_with("Pd"), [tmp_path / "a", tmp_path / "b"]
    run_potential(ranked("EMT", EMT, ["Cu-221-1"]), corpus, ["sp"], folders[0], BFGS)
    run_potential(troubled(tmp_path), corpus, ["sp"], folders[1], BFGS)
    standings = collect(corpus, folders)
    board = standings.leaderboard.set_index("potential")
    assert board.rows.to_dict() == {"EMT": 4, "troubled": 3}
    assert board.unseen_rows.to_dict() == {"EMT": 3, "troubled": 2}
    assert board.common_rows.tolist() == [3, 3]
    assert standings.comparisons.difference.tolist() == pytest.approx([0] * 6)
    with pytest.raises(InputError, match="another corpus"):
        collect(corpus_with(), folders)


def test_the_first_calculator_is_built_alone(tmp_path):
    potential = ranked("downloading", partial(downloading, tmp_path))
    run_potential(potential, corpus_with(), ["sp"], tmp_path, BFGS, workers=2)
    assert (tmp_path / "downloads").read_text() == "one\n"


def test_twins_of_validation_rows_are_seen_and_those_of_test_rows_are_not(tmp_path):
    rows = toy_rows(30)
    split = split_rows(np.array([row["test_fold"] for row in rows]), 0, 3000)
    lattices = {split.train[0]: "fcc", split.validation[0]: "bcc", split.test[0]: "sc"}
    for row, lattice in lattices.items():
        rows[row]["atoms"] = bulk("Na", lattice, a=4.2)
    train_fold(toy_settings(tmp_path, write_parquet(tmp_path / "toy.parquet", rows), steps=2))
    config = {"name": "a", "calculator": {"_target_": "eform.Calculator", "model": str(tmp_path)}}
    seen = _potential(config, None, None, tmp_path).record["seen"]
    twins = [prototype(as_crystal(bulk("Na", lattice, a=4.5))) for lattice in lattices.values()]
    assert [twin in seen for twin in twins] == [True, True, False]


def test_a_run_goes_on_with_its_copy_when_a_name_means_another_model(tmp_path, monkeypatch):
    config = {"name": "eform", "calculator": {"_target_": "eform.Calculator", "model": None}}
    first, released = _potential(config, None, None, tmp_path), named.NAMED["matbench"]
    assert first.record["identity"]["model"] == named.file_hash(released.path)
    run_potential(first, corpus_with(), ["sp"], tmp_path, BFGS)
    later = released._replace(path=named.NAMED["universal"].path)
    monkeypatch.setitem(named.NAMED, "matbench", later)
    assert _potential(config, None, None, tmp_path).record["identity"] == first.record["identity"]
    new = _potential(config, None, None, tmp_path / "new")
    assert new.record["identity"] != first.record["identity"]


def test_a_corpus_keeps_its_caveat(tmp_path):
    corpus = open_corpus(CorpusSettings("file", str(FIXTURES / "format_1/copper.parquet")))
    standings = collect(replace(corpus, caveat="GGA & r2SCAN"), [FIXTURES / "format_1/ordering"])
    write_report(standings, tmp_path / "report.html")
    assert "GGA &amp; r2SCAN" in (tmp_path / "report.html").read_text()


def test_doubts_stay_with_their_rows_and_are_counted_in_one_line(tmp_path, capfd):
    rows = [{"id": f"a={a}", "atoms": bulk("Cu", a=a), "e_form": a} for a in (3.6, 6.0)]
    corpus = ["corpus=file", f"corpus.path={write_parquet(tmp_path / 'cu.parquet', rows)}"]
    settings = ["task=ordering", "modes=[sp]", "workers=1", f"out_dir={tmp_path}"]
    assert main.run("evaluate", [*settings, *corpus]) == 0
    assert [row["note"] for row in read_csv(tmp_path / "rows.csv")] == ["", TOO_OPEN]
    err = capfd.readouterr().err
    assert (err.count("1 of 2 rows are in doubt"), TOO_OPEN in err) == (1, False)
