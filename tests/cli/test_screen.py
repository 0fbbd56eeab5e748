"""A screen's table, its structures and its short list."""

import os
import shutil
import sys
from pathlib import Path

import ase.io
import pytest
from ase.build import bulk
from ase.constraints import FixAtoms
from screens import REFERENCE, SCREEN
from support import FROZEN_MODEL, read_csv, salt, write_parquet

import eform
from eform.io.reader import read_file, read_one
from eform.potential.uncertainty import probability_within

# KNa3Cl4 lies near the short list's limit, so a later model may leave it out.
FROZEN_SCREEN = [*SCREEN[:-1], f"--model={FROZEN_MODEL}"]
RELEASED = [
    *("rank", "source", "formula", "e_form", "hull_distance", "decomposition"),
    *("reference_compounds", "converged", "volume_change", "note"),
]


@pytest.mark.parametrize("relax", [[], ["--relax"]])
def test_screen_ranks_by_hull_distance(command, tmp_path, relax):
    rows = [(salt(), -2.5), (bulk("K"), 0.0), (bulk("Mg"), 0.0), (bulk("O", "fcc", 4), 0.0)]
    rows = [{"atoms": atoms, "e_form": label} for atoms, label in rows]
    reference = write_parquet(tmp_path / "reference.parquet", rows)
    (tmp_path / "in").mkdir()
    ase.io.write("in/<b>salt.cif", salt())
    ase.io.write("in/MgO.cif", bulk("MgO", "rocksalt", 4.4))
    ase.io.write("in/LiF.cif", bulk("LiF", "rocksalt", 4.0))
    mixed = salt()
    mixed.symbols[0] = "K"
    ase.io.write("in/mixed.cif", mixed)
    shutil.copy(reference, "in/bad.cif")
    arguments = ["in", "--reference", reference, "--output", "out", "--within", 0.4, *relax]
    arguments += ["--model", "matbench", "--reference-scale", "mp2019"]
    assert command("screen", *arguments)[0] == 1
    oxide, _, chloride, fluoride = read_csv("out/screen.csv")
    assert list(oxide)[: len(RELEASED)] == RELEASED
    assert (oxide["hull_distance"], oxide["scale"]) == (oxide["e_form"], "mp2019")
    assert oxide["note"] == "the reference has no Mg-O compound"
    assert (oxide["probability"], oxide["short_list"]) == ("", "")
    distance, std = float(chloride["hull_distance"]), float(chloride["std"])
    assert distance == pytest.approx(float(chloride["e_form"]) + 2.5)
    assert (chloride["decomposition"], chloride["note"]) == ("1.000 NaCl", "")
    expected = probability_within(distance, std, 0.4)
    assert float(chloride["probability"]) == pytest.approx(expected, abs=1e-3)
    assert (fluoride["rank"], fluoride["hull_distance"], fluoride["probability"]) == ("", "", "")
    assert "no rank" in fluoride["note"]
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;b&gt;salt" in page
    assert "bad.cif" in page
    if relax:
        best = next(read_file(tmp_path / "out/relaxed.extxyz")).atoms
        assert best.get_volume() < 0.95 * read_one(tmp_path / "in/MgO.cif").get_volume()
        assert (best.info["source"], best.info["scale"]) == ("in/MgO.cif", "mp2019")
        assert all(best.info[key] == float(oxide[key]) for key in ("e_form", "std", "energy_drop"))
    assert "exists" in command("screen", *arguments)[2]


def test_fixed_atoms_stay_fixed_and_ids_stay_with_their_frames(command, tmp_path):
    start = salt()
    start.rattle(0.1)
    start.set_constraint(FixAtoms([0, 1]))
    start.info = {"material_id": "mine-1", "duplicate_of": "an earlier screen's"}
    ase.io.write("in.extxyz", start)
    assert command(*SCREEN, "--output", "out")[0] == 0
    end = read_one(tmp_path / "out/relaxed.extxyz")
    moves = abs(end.get_scaled_positions(False) - start.get_scaled_positions(False)).max(axis=1)
    assert moves[:2].max() < 1e-7 < 1e-3 < moves[2:].min()
    assert (end.info["material_id"], "duplicate_of" in end.info) == ("mine-1", False)
    assert end.constraints


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_odd_names_lose_nothing_and_the_output_may_lie_among_the_inputs(command):
    for name in (os.fsdecode(b"caf\xe9.vasp"), "a\r=1+1.vasp"):
        ase.io.write("salt.vasp", salt())
        Path("salt.vasp").rename(name)
    arguments = ["screen", ".", "--relax", "--reference", REFERENCE, "--output", "out", "--force"]
    for _ in range(2):
        assert command(*arguments)[0] == 0
        sources = [row["source"] for row in read_csv("out/screen.csv")]
        assert sources == ["a\r=1+1.vasp", "caf\\xe9.vasp"]
    assert [atoms.info["source"] for atoms in ase.io.read("out/relaxed.extxyz", ":")] == sources


@pytest.mark.usefixtures("candidates")
def test_what_can_be_refused_is_refused_before_relaxing(command, tmp_path, assessed, monkeypatch):
    (tmp_path / "file").touch()
    (tmp_path / "taken/report.html").mkdir(parents=True)
    assert "cannot be written" in command(*SCREEN, "--output", "file/out")[2]
    assert "is a folder" in command(*SCREEN, "--output", "taken", "--force")[2]
    assert "absent.csv" in command(*SCREEN, "--output=out", "--reference=absent.csv")[2]
    assert "need --relax" in command("screen", "in.extxyz", "--output=out", "--fix-cell")[2]
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "--slurm needs" in command(*SCREEN, "--output", "out", "--slurm", "short")[2]
    assert not assessed


def test_the_short_list_is_written_for_dft_and_no_result_of_dft_is_replaced(command):
    (mixed := salt()).symbols[0] = "K"
    ase.io.write(
        "in.extxyz", [salt(), mixed, mixed.repeat((2, 1, 1)), bulk("NaCl", "zincblende", 4.9)]
    )
    arguments = ["screen", ".", *FROZEN_SCREEN[2:], "--output=out", "--force"]
    status, out, _ = command(*arguments)
    (listed,) = read_csv("out/short_list.csv")
    assert (status, listed["formula"], out.count("KNa3Cl4")) == (0, "KNa3Cl4", 1)
    folder = Path("out", listed["folder"])
    assert "_symmetry_Int_Tables_number   221" in (folder / "structure.cif").read_text()
    assert len(read_one(folder / "structure.cif")) == len(read_one(folder / "POSCAR")) == 8
    assert "ENCUT = 520" in (folder / "INCAR").read_text()
    assert (folder / "POTCAR.spec").read_text().split() == ["K_sv", "Na_pv", "Cl"]

    assert command(*arguments, "--short-list=0")[0] == 0
    assert (len(read_csv("out/screen.csv")), folder.exists()) == (4, False)
    folder.mkdir()
    (folder / "OUTCAR").touch()
    assert "holds OUTCAR" in command(*arguments)[2]
    (mine := Path("other/short_list/1_mine")).mkdir(parents=True)
    (mine / "INCAR").touch()
    assert "INCAR exists" in command(*FROZEN_SCREEN, "--output=other")[2]


def test_a_second_potential_scores_the_short_list(command):
    (mixed := salt()).symbols[0] = "K"
    ase.io.write("in.extxyz", [mixed, salt()])
    assert "takes one of" in command(*SCREEN, "--output=out", "--check=absent")[2]
    assert "takes model=" in command(*SCREEN, "--output=out", "--check", "eform", "modle=a")[2]
    assert command(*FROZEN_SCREEN, "--output=out", "--check", "eform", "model=universal")[0] == 0
    known, new = read_csv("out/screen.csv")
    ends = eform.relax([mixed, salt(), bulk("KCl", "rocksalt", 6.3)], "universal").e_form
    expected = ends[0] - 0.75 * ends[1] - 0.25 * ends[2]
    assert float(new["check_hull_distance"]) == pytest.approx(expected, abs=2e-3)
    assert known["check_hull_distance"] == ""


def test_a_rival_with_no_energy_leaves_no_rank_and_no_short_list(command):
    ase.io.write("salt.cif", salt())
    Path("known.csv").write_text("formula,e_form\nNaCl,\nNa,0\nCl2,0\nKCl,-2.2\n")
    command(
        "screen", "salt.cif", "--reference=known.csv", "--reference-scale=mp2020", "--output=out"
    )
    (row,) = read_csv("out/screen.csv")
    assert (row["rank"], row["probability"], read_csv("out/short_list.csv")) == ("", "", [])
