"""A screen's stored work: when it is used again, and when it is not."""

import json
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
from screens import REFERENCE, SCREEN
from support import FIXTURES, read_csv, salt

from eform.jobs.resume import only_writer
from eform.potential import named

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
