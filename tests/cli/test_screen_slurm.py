"""A screen as a job array, on an imitation of SLURM."""

import os
from pathlib import Path

import pytest
from screens import SCREEN
from support import read_csv

from eform.jobs import slurm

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
def cluster(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    for name, script in CLUSTER.items():
        (folder / name).write_text(f"#!/bin/bash\n{script}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setattr(slurm, "POLL_SECONDS", 0.1)
    pytest.importorskip("submitit")
    return folder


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
