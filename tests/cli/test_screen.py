import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import ase.io
import pytest
from ase.build import bulk
from ase.constraints import FixAtoms
from support import FIXTURES, ROOT, read_csv, salt, toy_rows, write_parquet

from eform.io.reader import read_file, read_one
from eform.potential.uncertainty import probability_within
from eform.screening import shards, slurm

REFERENCE = ROOT / "examples/reference.extxyz"
RELEASED = [
    *("rank", "source", "formula", "e_form", "hull_distance", "decomposition"),
    *("reference_compounds", "converged", "volume_change", "note"),
]
SCREEN = ["screen", "in.extxyz", "--relax", "--reference", str(REFERENCE), "--model=matbench"]
KILLED = """
import os, signal, sys
from eform.cli.main import main
from eform.screening import shards

def assess(*arguments, real=shards.assess, calls=iter(range(99))):
    if next(calls) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return real(*arguments)

shards.SHARD_ATOMS, shards.assess = 4, assess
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
    "sacct": """
        echo "JobID|State|NodeList"
        ! grep -q partition=broken "$(dirname "$0")/submitted" || echo "7_[0-1]|FAILED|none" """,
}


@pytest.fixture
def candidates(command, monkeypatch):
    """Ten rock salts, in five shards."""
    ase.io.write("in.extxyz", [row["atoms"] for row in toy_rows(10)])
    monkeypatch.setattr(shards, "SHARD_ATOMS", 4)


@pytest.fixture
def assessed(monkeypatch):
    """The structures that this process assesses from now on."""
    seen, real = [], shards.assess
    monkeypatch.setattr(shards, "assess", lambda *given: seen.extend(given[1]) or real(*given))
    return seen


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    for name, script in CLUSTER.items():
        (folder / name).write_text(f"#!/bin/bash\n{script}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setattr(slurm, "POLL_SECONDS", 0.1)
    yield folder
    pytest.importorskip("submitit").SlurmJob.watcher.clear()


@pytest.fixture
def no_diagrams(monkeypatch):
    monkeypatch.setattr("eform.reports.screen.DIAGRAMS", 0)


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
    arguments += ["--model", "matbench"]
    assert command("screen", *arguments)[0] == 1
    oxide, _, chloride, fluoride = read_csv("out/screen.csv")
    assert list(oxide)[: len(RELEASED)] == RELEASED
    assert (oxide["hull_distance"], oxide["scale"]) == (oxide["e_form"], "mp2019")
    assert oxide["note"] == "the reference has no Mg-O compound"
    distance, std = float(chloride["hull_distance"]), float(chloride["std"])
    assert distance == pytest.approx(float(chloride["e_form"]) + 2.5)
    assert (chloride["decomposition"], chloride["note"]) == ("1.000 NaCl", "")
    expected = probability_within(distance, std, 0.4)
    assert float(chloride["probability"]) == pytest.approx(expected, abs=1e-3)
    assert (fluoride["rank"], fluoride["hull_distance"], fluoride["probability"]) == ("", "", "")
    assert "no rank" in fluoride["note"]
    page = (tmp_path / "out/report.html").read_text()
    assert page.count("data:image/png") == 3
    assert "&lt;b&gt;salt" in page
    assert "bad.cif" in page
    if relax:
        best = next(read_file(tmp_path / "out/relaxed.extxyz")).atoms
        assert best.get_volume() < 0.95 * read_one(tmp_path / "in/MgO.cif").get_volume()
        assert (best.info["source"], best.info["scale"]) == ("in/MgO.cif", "mp2019")
        assert all(best.info[key] == float(oxide[key]) for key in ("e_form", "std", "energy_drop"))
    assert "exists" in command("screen", *arguments)[2]


@pytest.mark.usefixtures("no_diagrams")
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
@pytest.mark.usefixtures("no_diagrams")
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


@pytest.mark.usefixtures("candidates", "no_diagrams")
def test_a_killed_screen_goes_on_to_the_same_table(command, tmp_path, assessed):
    killed = subprocess.run([sys.executable, "-c", KILLED, *SCREEN, "--output=out", "--workers=1"])
    assert killed.returncode == -signal.SIGKILL
    assert "unfinished screen with fmax=0.01" in command(*SCREEN, "--output=out", "--fmax=0.1")[2]
    damaged, _ = tmp_path.glob("out/.progress/shard-*")
    damaged.write_bytes(damaged.read_bytes()[:200])
    status, _, err = command(*SCREEN, "--output=out", "--workers=1")
    assert (status, "2 of 10 structures were done" in err, len(assessed)) == (0, True, 8)

    assert command(*SCREEN, "--output=whole", "--workers=2")[0] == 0
    assert len(assessed) == 8  # the workers did it
    for name in ("screen.csv", "relaxed.extxyz"):
        assert Path("out", name).read_bytes() == Path("whole", name).read_bytes()


@pytest.mark.usefixtures("candidates", "no_diagrams")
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


@pytest.mark.usefixtures("no_diagrams")
def test_a_screen_stored_in_format_1_goes_on(command, assessed):
    stored = FIXTURES / "format_1/screen"
    shutil.copytree(stored / "progress", "out/.progress")
    arguments = ["screen", stored / "candidates.extxyz", "--relax", "--steps=5", "--output=out"]
    arguments += ["--reference", stored.parent / "toy.parquet", "--model", stored.parent / "run"]
    assert command(*arguments)[0] == 0
    (shard,) = stored.glob("progress/shard-*")
    outcomes = json.loads(shard.read_text())["outcomes"].values()
    values = {round(outcome["estimate"]["value"], 6) for outcome in outcomes}
    assert values < {float(row["e_form"]) for row in read_csv("out/screen.csv")}
    assert (len(values), len(assessed)) == (2, 1)

    Path("out/.progress/run.json").write_text('{"format": 2}')
    assert "upgrade eform" in command(*arguments)[2]


@pytest.mark.usefixtures("candidates", "no_diagrams")
def test_a_job_array_gives_the_same_table(command, cluster, assessed):
    assert command(*SCREEN, "--output=out", "--slurm=short", "--workers=2")[0] == 0
    script = (cluster / "submitted").read_text()
    assert ("--partition=short" in script, "--array=0-1" in script, assessed) == (True, True, [])
    assert command(*SCREEN, "--output=here", "--workers=1")[0] == 0
    assert read_csv("out/screen.csv") == read_csv("here/screen.csv")


@pytest.mark.parametrize(
    ("partition", "cause"), [("unknown", "invalid partition"), ("broken", "5 of 5 shards did not")]
)
@pytest.mark.usefixtures("candidates", "cluster")
def test_a_cluster_that_fails_gets_one_line(command, partition, cause):
    status, _, err = command(*SCREEN, "--output=out", "--slurm", partition, "--workers=2")
    assert (status, cause in err.splitlines()[-1]) == (1, True)
    assert not Path("out/screen.csv").exists()
