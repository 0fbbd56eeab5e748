import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import ase.io
import pandas as pd
import pytest
from ase.build import bulk
from ase.constraints import FixAtoms
from support import FIXTURES, ROOT, read_csv, salt, toy_rows, write_parquet

import eform
from eform.io.reader import read_file, read_one
from eform.jobs import slurm
from eform.jobs.resume import only_writer
from eform.potential import named
from eform.potential.uncertainty import probability_within
from eform.screening import job

REFERENCE = ROOT / "examples/reference.extxyz"
RELEASED = [
    *("rank", "source", "formula", "e_form", "hull_distance", "decomposition"),
    *("reference_compounds", "converged", "volume_change", "note"),
]
SCREEN = ["screen", "in.extxyz", "--relax", "--reference", str(REFERENCE), "--model=matbench"]
KILLED = """
import os, signal, sys
from eform.cli.main import main
from eform.screening import job

def run_shard(*arguments, real=job.run_shard, calls=iter(range(99))):
    if next(calls) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return real(*arguments)

job.SHARD_ATOMS, job.run_shard = 4, run_shard
main()
"""
# As much of SLURM as submitit needs. The partition `broken` loses its jobs.
CLUSTER = {
    "sbatch": """
        grep -q partition=unknown "$1" && echo "invalid partition specified" >&2 && exit 1
        cp "$1" "$(dirname "$0")/submitted"
        grep -q partition=broken "$1" || for task in 0 1; do
            SLURM_JOB_ID=7$task SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=$task \\
                bash "$(dirname "$0")/submitted" > "$(dirname "$0")/log$task" 2>&1 &
        done
        echo Submitted batch job 7""",
    "srun": 'shift 5; exec "$@"',
    "squeue": 'grep -q partition=broken "$(dirname "$0")/submitted" || echo 7_0 7_1',
}


@pytest.fixture
def candidates(command, monkeypatch):
    """Ten rock salts, in five shards."""
    ase.io.write("in.extxyz", [row["atoms"] for row in toy_rows(10)])
    monkeypatch.setattr(job, "SHARD_ATOMS", 4)


@pytest.fixture
def assessed(monkeypatch):
    """The structures that this process assesses from now on."""
    seen, real = [], job.relax_all
    monkeypatch.setattr(job, "relax_all", lambda *given: seen.extend(given[1]) or real(*given))
    return seen


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    for name, script in CLUSTER.items():
        (folder / name).write_text(f"#!/bin/bash\n{script}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setattr(slurm, "POLL_SECONDS", 0.1)
    pytest.importorskip("submitit")
    return folder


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


@pytest.mark.usefixtures("candidates")
def test_a_killed_screen_goes_on_to_the_same_table(command, tmp_path, assessed):
    killed = subprocess.run([sys.executable, "-c", KILLED, *SCREEN, "--output=out", "--workers=1"])
    assert killed.returncode == -signal.SIGKILL
    assert "began with relax.fmax=0.01" in command(*SCREEN, "--output=out", "--fmax=0.1")[2]
    damaged, _ = tmp_path.glob("out/.progress/shard-*")
    damaged.write_bytes(damaged.read_bytes()[:200])
    status, _, err = command(*SCREEN, "--output=out", "--workers=1")
    assert (status, "2 of 10 structures were done" in err, len(assessed)) == (0, True, 8)

    assert command(*SCREEN, "--output=whole", "--workers=2")[0] == 0
    assert len(assessed) == 8  # the workers did it
    for name in ("screen.csv", "relaxed.extxyz"):
        assert Path("out", name).read_bytes() == Path("whole", name).read_bytes()


@pytest.mark.usefixtures("candidates")
def test_relaxations_are_used_again_only_while_they_hold(command, tmp_path, assessed):
    arguments = [*SCREEN, "--output=out", "--workers=1", "--force"]
    command(*arguments)
    stale = {path: path.read_bytes() for path in tmp_path.glob("out/.progress/shard-*")}
    ase.io.write("in.extxyz", salt(), append=True)
    command(*arguments, "--within=0.1")
    assert len(assessed) == 11
    command(*arguments, "--steps=1")
    assert len(assessed) == 22
    for path, content in stale.items():  # as the earlier run's jobs might, on a cluster
        path.write_bytes(content)
    command(*arguments, "--steps=1")
    assert {row["steps"] for row in read_csv("out/screen.csv")} == {"1"}


def test_a_screen_stored_in_format_1_goes_on(command, assessed):
    stored = FIXTURES / "format_1/screen"
    shutil.copytree(stored / "progress", "out/.progress")
    arguments = ["screen", stored / "candidates.extxyz", "--relax", "--steps=5", "--output=out"]
    arguments += ["--reference", stored.parent / "toy.parquet", "--model", stored.parent / "run"]
    arguments += ["--reference-scale=own"]
    assert command(*arguments)[0] == 0
    (shard,) = stored.glob("progress/shard-*")
    outcomes = json.loads(shard.read_text())["outcomes"].values()
    values = {round(outcome["estimate"]["value"], 6) for outcome in outcomes}
    assert values < {float(row["e_form"]) for row in read_csv("out/screen.csv")}
    assert (len(values), len(assessed)) == (2, 1)

    Path("out/.progress/run.json").write_text('{"format": 99}')
    assert "upgrade eform" in command(*arguments)[2]


@pytest.mark.usefixtures("candidates")
def test_a_job_array_gives_the_same_table(command, cluster, assessed):
    assert command(*SCREEN, "--output=it's out", "--slurm=short", "--workers=2")[0] == 0
    script = (cluster / "submitted").read_text()
    assert ("--partition=short" in script, "--array=0-1" in script, assessed) == (True, True, [])
    assert command(*SCREEN, "--output=here", "--workers=1")[0] == 0
    assert read_csv("it's out/screen.csv") == read_csv("here/screen.csv")


@pytest.mark.parametrize(
    ("partition", "cause"), [("unknown", "invalid partition"), ("broken", "5 of 5 shards did not")]
)
@pytest.mark.usefixtures("candidates", "cluster")
def test_a_cluster_that_fails_gets_one_line(command, partition, cause):
    status, _, err = command(*SCREEN, "--output=out", "--slurm", partition, "--workers=2")
    assert (status, cause in err.splitlines()[-1]) == (1, True)
    assert not Path("out/screen.csv").exists()


@pytest.mark.parametrize(
    ("output", "partition", "cause"),
    [
        ("out\ntouch ran", "short", "line break"),
        ("out_%j", "short", "no %"),
        ("out", "short\ntouch ran", "a partition's name"),
        ("out", "", "a partition's name"),
    ],
)
@pytest.mark.usefixtures("candidates")
def test_no_text_of_the_user_s_becomes_part_of_the_script(
    command, cluster, output, partition, cause
):
    status, _, err = command(*SCREEN, "--output", output, "--slurm", partition)
    assert (status, cause in err, (cluster / "submitted").exists()) == (1, True, False)


@pytest.mark.usefixtures("candidates")
def test_a_folder_has_one_screen_at_a_time(command, assessed):
    with only_writer(Path("out")):
        status, _, err = command(*SCREEN, "--output=out", "--force")
    assert (status, "another process is writing" in err, assessed) == (1, True, [])


@pytest.mark.usefixtures("candidates")
def test_a_changed_digit_in_a_shard_is_not_believed(command, assessed):
    arguments = [*SCREEN, "--output=out", "--workers=1", "--force"]
    command(*arguments)
    table, shard = read_csv("out/screen.csv"), next(Path("out/.progress").glob("shard-*"))
    changed, count = re.subn(r'("e_form": -?)\d', r"\g<1>9", shard.read_text(), count=1)
    shard.write_text(changed)
    command(*arguments)
    assert (count, len(assessed), read_csv("out/screen.csv")) == (1, 12, table)


def interrupt(command, monkeypatch, *arguments):
    """Stop a screen once it has saved its results, and before it has a table."""
    with monkeypatch.context() as patch:
        patch.setattr("eform.screening.run.rank", Mock(side_effect=KeyboardInterrupt))
        assert command(*arguments)[0] == 130


def test_a_screen_goes_on_with_its_own_copy_of_the_model(command, monkeypatch):
    ase.io.write("in.extxyz", salt())
    shutil.copy(named.NAMED["matbench"].path, "mine.safetensors")
    arguments = ["screen", "in.extxyz", "--reference", REFERENCE, "--model=mine.safetensors"]
    interrupt(command, monkeypatch, *arguments, "--output=out", "--scale=mp2020")
    ase.io.write("in.extxyz", bulk("MgO", "rocksalt", 4.25), append=True)
    assert command(*arguments, "--output=whole", "--scale=mp2020")[0] == 0

    shutil.copy(named.NAMED["universal"].path, "mine.safetensors")  # as by training again
    assert "another model" in command(*arguments, "--output=out", "--model=universal")[2]
    (copy,) = Path("out/.progress").glob("model-*")
    copy.rename("away")
    assert "missing or damaged" in command(*arguments, "--output=out")[2]
    Path("away").rename(copy)
    assert command(*arguments, "--output=out")[0] == 0
    assert read_csv("out/screen.csv") == read_csv("whole/screen.csv")
    assert command(*arguments, "--output=out", "--scale=mp2020", "--force")[0] == 0
    assert read_csv("out/screen.csv") != read_csv("whole/screen.csv")


@pytest.mark.parametrize(
    ("number", "options"), [(1, []), (2, ["--steps=5", "--reference-scale=own"])]
)
def test_a_stopped_screen_of_each_format_goes_on(command, assessed, number, options):
    """Format 1 is from the first release. `screen.csv` is what its writer gave on going on."""
    stored = FIXTURES / f"format_{number}/stopped_screen"
    shutil.copytree(stored / "progress", "out/.progress")
    shutil.copy(stored / "candidates.extxyz", ".")
    arguments = ["candidates.extxyz", "--relax", "--reference", stored / "reference.extxyz"]
    status, _, err = command("screen", *arguments, *options, "--output=out")
    assert (status, "2 of 5 structures" in err, "never saw Ar" in err) == (1, True, True)
    assert len(assessed) == 3
    then, now = (pd.read_csv(folder / "screen.csv") for folder in (stored, Path("out")))
    then = then.drop(columns="note")
    pd.testing.assert_frame_equal(now[then.columns], then, atol=1e-4)


def test_the_short_list_is_written_for_dft_and_no_result_of_dft_is_replaced(command):
    (mixed := salt()).symbols[0] = "K"
    ase.io.write(
        "in.extxyz", [salt(), mixed, mixed.repeat((2, 1, 1)), bulk("NaCl", "zincblende", 4.9)]
    )
    arguments = ["screen", ".", *SCREEN[2:], "--output=out", "--force"]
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
    assert "INCAR exists" in command(*SCREEN, "--output=other")[2]


def test_a_second_potential_scores_the_short_list(command):
    (mixed := salt()).symbols[0] = "K"
    ase.io.write("in.extxyz", [mixed, salt()])
    assert "takes one of" in command(*SCREEN, "--output=out", "--check=absent")[2]
    assert "takes model=" in command(*SCREEN, "--output=out", "--check", "eform", "modle=a")[2]
    assert command(*SCREEN, "--output=out", "--check", "eform", "model=universal")[0] == 0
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
