"""Each way to run eform under SLURM, on a real one of one node: `make test-slurm`."""

import json
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import ase.io
import pytest
import yaml
from slurm.one_node import PATIENCE, empty_queue, one_node, output, queue, wait_for
from support import ROOT, eform_command, read_csv, toy_rows, write_parquet

TWO_RANKS = ["trainer.devices=2", "trainer.accelerator=cpu"]
# Three items in two jobs. Each item makes its folder, after `seconds`.
ARRAY = """
import signal, sys, time
from pathlib import Path
from eform.jobs.slurm import run_array

def work(name, seconds=float(sys.argv[1])):
    Path("began").touch()
    time.sleep(seconds)
    Path(name).mkdir(exist_ok=True)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
print(*sorted(run_array(work, "abc", Path("logs"), "main", 30, jobs=2)))
"""


@pytest.fixture(scope="module", autouse=True)
def cluster(independent_file):
    with one_node():
        yield


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    yield
    empty_queue()


@pytest.fixture
def train(tmp_path):
    """72 training rows make nine batches an epoch."""
    data = write_parquet(tmp_path / "toy.parquet", toy_rows(100))
    small = ["experiment=smoke", "schedule.unit=epochs", "schedule.length=1"]
    small += ["optimizer.batch_nodes=32", "data.check_labels=false"]  # the labels are made up
    return eform_command("train", "data=file", f"data.path={data}", *small)


@contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def steps(fold):
    return json.loads(Path(fold, "metrics.json").read_text())["training"]["steps"]


def logs(folder):
    return "".join(path.read_text() for path in Path(folder).rglob("*_log.*"))


def test_each_fold_is_a_job_with_a_gpu(train):
    output(*train, "launcher=slurm", "fold=0,3", "run_dir=a")
    assert [steps(f"a/fold_{fold}") for fold in (0, 3)] == [9, 9]
    jobs = [path.parent.name for path in Path("a").rglob("*_result.pkl")]
    assert ["gres:gpu:1" in output("scontrol", "show", "job", job) for job in jobs] == [True] * 2


def test_a_sweep_that_is_itself_a_job_gets_its_trials_scores_back(train):
    sweep = ["sweep=optuna", "hydra.sweeper.n_trials=2", "hydra.sweeper.n_jobs=2"]
    output("srun", "--mem-per-cpu=500", *train, "launcher=slurm", *sweep)
    trials = [json.loads(p.read_text()) for p in Path("runs/sweep").glob("*/*/metrics.json")]
    better, worse = sorted(trial["validation"]["mae"] for trial in trials)
    best = yaml.safe_load(Path("runs/sweep/optimization_results.yaml").read_text())
    assert best["best_value"] == better < worse


def test_a_fold_goes_on_after_a_preemption_and_after_the_warning_of_its_time_limit(train):
    train += ["launcher=slurm", "schedule.unit=minutes", "schedule.length=0.4", "run_dir=a"]
    checkpoint = Path("a/fold_0/checkpoint.ckpt")
    with running(*train, "trainer.checkpoint_minutes=0.01") as process:
        wait_for(checkpoint.exists, process)
        (job,) = queue()
        output("srun", "--partition=urgent", "--exclusive", "true")
        saved = checkpoint.stat().st_mtime_ns
        wait_for(lambda: checkpoint.stat().st_mtime_ns > saved, process)
        output("scancel", "--signal=USR2", job)
        assert process.wait(PATIENCE) == 0
    assert "Restarts=2" in output("scontrol", "show", "job", job)
    assert logs("a").count("Resuming") == 2
    done = [int(row["steps"]) for row in read_csv("a/fold_0/history.csv")]
    assert done == sorted(set(done))
    assert done[-1] == steps("a/fold_0")


@pytest.mark.parametrize("way", ["sbatch", "srun", "launcher"])
def test_two_ranks_share_an_epoch(train, way):
    train += [*TWO_RANKS, "run_dir=a"]
    commands = {
        "sbatch": ["sbatch", "--wait", "--ntasks=2", "--wrap", shlex.join(train)],
        "srun": ["srun", "--ntasks=2", "--job-name=interactive", *train],
        "launcher": [*train, "launcher=slurm"],
    }
    output(*commands[way])
    assert steps("a/fold_0") == 5
    assert len(read_csv("a/fold_0/predictions.csv")) == 20


def test_a_refused_job_gets_a_plain_error_and_the_cpu_needs_no_gpu(train):
    train += ["launcher=slurm", "hydra.launcher.partition=none", "trainer.accelerator=cpu"]
    ended = subprocess.run(train, capture_output=True, text=True, timeout=PATIENCE)
    assert (ended.returncode, "Traceback" in ended.stderr) == (1, False)
    assert ended.stderr.splitlines()[-1].startswith("error: SLURM refused the jobs")
    (script,) = Path("runs").rglob("*.sh")
    assert "--gpus" not in script.read_text()


def test_tasks_that_are_not_the_runs_ranks_are_refused(train):
    command = ["srun", "--ntasks=2", *train, "trainer.devices=3"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (ended.returncode, "error: srun has started 2 tasks" in ended.stderr) == (1, True)


def test_a_screens_array_gives_the_same_table():
    ase.io.write("in.extxyz", [row["atoms"] for row in toy_rows(40)])
    reference = ROOT / "examples/reference.extxyz"
    screen = eform_command("screen", "in.extxyz", "--relax", "--reference", reference)
    screen += ["--model=matbench", "--fmax=0.1"]
    output(*screen, "--output=it's out", "--slurm=main", "--workers=2")
    output(*screen, "--output=here", "--workers=1")
    assert logs("it's out").count("Job completed successfully") >= 2
    assert read_csv("it's out/screen.csv") == read_csv("here/screen.csv")


def test_an_array_is_submitted_from_inside_a_job():
    script = shlex.join([sys.executable, "-c", ARRAY, "0"])
    options = ["--ntasks=2", "--mem-per-cpu=500", "--output=printed"]
    output("sbatch", "--wait", *options, "--wrap", script)
    assert Path("printed").read_text().splitlines()[-1] == "0 1 2"
    assert sorted(path.name for path in Path().glob("?")) == ["a", "b", "c"]
    assert logs("logs").count("Job completed successfully") == 2


def test_an_array_is_awaited_while_it_is_suspended_or_requeued():
    with running(sys.executable, "-c", ARRAY, "10") as process:
        wait_for(lambda: Path("began").exists() and len(queue("--states=RUNNING")) == 2, process)
        first, second = queue()
        output("scontrol", "suspend", first)
        output("scontrol", "requeue", second)
        wait_for(lambda: queue() == [first], process)
        output("scontrol", "resume", first)
        assert process.communicate(timeout=PATIENCE)[0] == "0 1 2\n"
    assert sorted(path.name for path in Path().glob("?")) == ["a", "b", "c"]


def test_lost_jobs_end_the_wait():
    with running(sys.executable, "-c", ARRAY, "3600") as process:
        wait_for(Path("began").exists, process)
        empty_queue()
        assert process.communicate(timeout=PATIENCE)[0] == "0 1 2\n"
    assert not list(Path().glob("?"))


def test_an_interrupt_cancels_the_array():
    with running(sys.executable, "-c", ARRAY, "3600") as process:
        wait_for(Path("began").exists, process)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == -signal.SIGINT
    wait_for(lambda: not queue())
