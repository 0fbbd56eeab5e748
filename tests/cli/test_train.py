import json
import logging
import os
import signal
import subprocess
import sys

import psutil
import pytest
import yaml
from support import ROOT, eform_command, read_csv, run_eform, toy_rows, wait_until, write_parquet

from eform.cli.main import COMMANDS, run


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = write_parquet(tmp_path / "toy.parquet", toy_rows(100))
    small = ["experiment=smoke", "schedule.length=20", "optimizer.batch_nodes=32"]
    small += ["data.check_labels=false", "springs.enabled=true"]  # the labels are made up
    return ["train", "data=file", f"data.path={data}", *small]


def succeed(*arguments, **options):
    done = run_eform(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def kill_when(path, *arguments):
    with subprocess.Popen(eform_command(*arguments), stderr=subprocess.DEVNULL) as process:
        wait_until(path.exists, process)
        process.kill()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command, capsys):
    with pytest.raises(SystemExit) as ended:
        sys.exit(run(command, ["--help"]))
    assert not ended.value.code
    assert f" eform {command} " in capsys.readouterr().out.split("Example")[1]


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("fold=7", "fold must be 0 to 4"),
        ("optimiser.lr=1", "optimiser.lr"),
        ("+model.widht=1", "model.widht"),
        ("optimizer.lr=fast", "optimizer.lr=fast"),
        ("experiment=nope", "experiment/nope"),
        ("init_from=absent", "no model at absent"),
    ],
)
def test_a_mistake_gets_one_line(train, override, cause, capsys):
    with pytest.raises(SystemExit) as ended:
        sys.exit(run("train", [*train[1:], override]))
    # Python prints an exit code that is text, and ends with status 1.
    code = ended.value.code
    (line,) = (capsys.readouterr().err + ("" if code == 1 else code)).splitlines()
    assert cause in line


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere PyTorch has another OpenMP")
@pytest.mark.parametrize(("asked", "spins"), [({}, 3000), ({"OMP_WAIT_POLICY": "passive"}, 0)])
def test_idle_threads_of_torch_soon_give_way_to_the_engine(train, monkeypatch, asked, spins):
    for name in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"OMP_DISPLAY_ENV": "verbose", **asked}.items():
        monkeypatch.setenv(name, value)
    assert f"GOMP_SPINCOUNT = '{spins}'" in run_eform(*train, "fold=7").stderr


def test_a_killed_run_resumes_to_the_same_weights(train, tmp_path, command):
    train += ["schedule.length=60", "trainer.checkpoint_minutes=0", "trainer.threads=1"]
    command(*train, "run_dir=whole")
    kill_when(tmp_path / "killed/fold_0/checkpoint.ckpt", *train, "run_dir=killed")
    assert "Resuming" in command(*train, "run_dir=killed")[2]
    models = [tmp_path / name / "fold_0/model.safetensors" for name in ("whole", "killed")]
    assert models[0].read_bytes() == models[1].read_bytes()


def test_two_folds_log_to_two_wandb_runs_and_are_reported(train, tmp_path, command):
    succeed(*train, "logger=wandb", "logger.offline=true", "run_dir=a", "fold=0,3", "-m")
    assert len({path.name for path in tmp_path.glob("a/fold_*/wandb/offline-*/*.wandb")}) == 2
    assert "No submission" in command("evaluate", "task=matbench", "run_dir=a")[1]
    summary = json.loads((tmp_path / "a/metrics.json").read_text())
    maes = [json.loads(p.read_text())["test"]["mae"] for p in tmp_path.glob("a/*/metrics.json")]
    assert summary["mean"]["mae"] == pytest.approx(sum(maes) / 2)
    assert summary["std"]["mae"] == pytest.approx(abs(maes[0] - maes[1]) / 2)
    assert "not the official Matbench file" in (tmp_path / "a/report.html").read_text()


def test_a_killed_sweep_resumes_with_the_same_trials(train, tmp_path, command):
    sweep = [*train, "sweep=optuna", "hydra.sweeper.n_trials=4"]
    sweep += ["hydra.sweeper.sampler.n_startup_trials=2"]
    kill_when(tmp_path / "runs/sweep/trial_3/fold_0/config.yaml", *sweep)
    first = tmp_path / "runs/sweep/trial_2/fold_0/model.safetensors"
    written = first.stat().st_mtime_ns
    assert command(*sweep)[0] == 0
    assert first.stat().st_mtime_ns == written
    trials = [json.loads(p.read_text()) for p in tmp_path.glob("runs/sweep/*/*/metrics.json")]
    assert [trial["test"] for trial in trials] == [None] * 4
    best = yaml.safe_load((tmp_path / "runs/sweep/optimization_results.yaml").read_text())
    assert best["best_value"] == min(trial["validation"]["mae"] for trial in trials)
    with pytest.raises(SystemExit, match="test=false"):
        command(*sweep, "test=true")


def test_a_wandb_sweeps_command_runs(train, tmp_path):
    sweep = yaml.safe_load((ROOT / "conf/wandb_sweep.yaml").read_text())
    drawn = [f"{key}={space['min']}" for key, space in sweep["parameters"].items()]
    command = [word for word in sweep["command"][1:] if word != "${args_no_hyphens}"]
    environment = {**os.environ, "WANDB_RUN_ID": "abc"}
    succeed(*command, *drawn, *train[1:], "logger.offline=true", env=environment)
    assert json.loads((tmp_path / "runs/sweep/abc/fold_0/metrics.json").read_text())["test"] is None


def test_two_processes_share_the_epochs_even_in_an_sbatch_script(train, tmp_path):
    train += ["schedule.unit=epochs", "schedule.length=4", "trainer.accelerator=cpu"]
    sbatch = {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2", "SLURM_JOB_ID": "7"}
    succeed(*train, "trainer.devices=2", "run_dir=ddp", env=os.environ | sbatch)
    # 72 training rows make nine batches an epoch, and each step takes two.
    assert read_csv(tmp_path / "ddp/fold_0/history.csv")[-1]["steps"] == "18"
    assert len(read_csv(tmp_path / "ddp/fold_0/predictions.csv")) == 20


def test_a_preempted_submitit_job_resumes(train, tmp_path):
    train += ["launcher=local", "schedule.length=150", "trainer.checkpoint_minutes=0", "run_dir=a"]
    with subprocess.Popen(eform_command(*train)) as process:
        wait_until((tmp_path / "a/fold_0/checkpoint.ckpt").exists, process)
        (job,) = tmp_path.glob("a/.hydra/.submitit/*/*_submitted.pkl")
        (task,) = psutil.Process(int(job.parent.name)).children()
        assert task.environ()["CUDA_VISIBLE_DEVICES"] == "0"
        # SLURM's order. Training must go on between the two.
        task.send_signal(signal.SIGTERM)
        history = tmp_path / "a/fold_0/history.csv"
        logged = len(read_csv(history)) if history.exists() else 0
        wait_until(lambda: history.exists() and len(read_csv(history)) > logged + 2, process)
        task.send_signal(signal.SIGUSR2)
        assert process.wait(300) == 0
    assert "Resuming" in "".join(log.read_text() for log in job.parent.glob("*_log.*"))
    assert read_csv(tmp_path / "a/fold_0/history.csv")[-1]["steps"] == "150"


def test_each_trial_of_a_sweep_has_two_ranks_with_its_threads(train, tmp_path, monkeypatch):
    threads = 2 if os.cpu_count() < 4 else 1  # not the share that Lightning would give
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    sweep = [*train[1:], "sweep=optuna", "hydra.sweeper.n_trials=2", f"trainer.threads={threads}"]
    sweep += ["schedule.unit=epochs", "schedule.length=1", "trainer.accelerator=cpu"]
    assert run("train", [*sweep, "trainer.devices=2"]) == 0
    trials = [json.loads(p.read_text()) for p in tmp_path.glob("runs/sweep/*/*/metrics.json")]
    done = [(trial["training"]["steps"], trial["training"]["threads"]) for trial in trials]
    assert done == [(5, threads)] * 2  # nine batches, two in a step
    assert "LOCAL_RANK" not in os.environ
    with pytest.raises(SystemExit, match="needs launcher=slurm"):
        run("train", [*sweep, "trainer.num_nodes=2"])


def test_the_local_launcher_runs_two_ranks_beside_a_refused_job(train, tmp_path, capsys):
    train += ["schedule.unit=epochs", "schedule.length=1", "trainer.accelerator=cpu", "run_dir=a"]
    assert run("train", [*train[1:], "launcher=local", "trainer.devices=2", "fold=0,7"]) == 1
    job, cause = capsys.readouterr().err.splitlines()
    assert "'fold=7'" in job
    assert cause == "error: fold must be 0 to 4, or all, not 7"
    assert read_csv(tmp_path / "a/fold_0/history.csv")[-1]["steps"] == "5"
    assert len(read_csv(tmp_path / "a/fold_0/predictions.csv")) == 20


def test_a_terminated_run_has_said_its_expected_time_and_does_not_claim_success(
    train, monkeypatch, capsys
):
    from eform.training.run.monitor import Monitor

    after_step = Monitor.on_train_batch_end

    def terminate_late(self, trainer, *arguments):
        after_step(self, trainer, *arguments)
        if trainer.global_step == 12:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Monitor, "on_train_batch_end", terminate_late)
    with pytest.raises(SystemExit) as caught:
        run("train", train[1:])
    assert caught.value.code == 143
    assert capsys.readouterr().err.count("fold_0: expected time about") == 1


def test_hydra_opens_no_log_file(train, monkeypatch):
    opened = []
    monkeypatch.setattr(logging.FileHandler, "_open", lambda self: opened.append(self.baseFilename))
    with pytest.raises(SystemExit, match="fold must be"):
        run("train", [*train[1:], "fold=7"])
    assert not opened
