import multiprocessing
import os
import shutil
import signal
import sys
from contextlib import nullcontext

import pytest
import torch

from eform import InputError
from eform.training.config import hardware
from eform.training.config.cluster import leave_signals_to_the_job, started_by_others
from eform.training.config.settings import TrainerSettings
from eform.training.run.monitor import Forecast


@pytest.mark.parametrize(("precision", "in_training"), [("auto", "high"), ("fp32", "highest")])
def test_tf32_is_off_for_scores_and_for_fp32(precision, in_training):
    with hardware.keeping_torch_modes():
        hardware.tune_process(TrainerSettings(precision=precision), "cuda")
        with hardware.matmul_precision("highest"):
            assert torch.get_float32_matmul_precision() == "highest"
        assert torch.get_float32_matmul_precision() == in_training


def test_a_callers_own_fp32_precision_is_left_as_it_was():
    with hardware.matmul_precision("highest"):
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        with hardware.keeping_torch_modes():
            assert torch.backends.cuda.matmul.fp32_precision == "ieee"
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
@pytest.mark.parametrize("fault", [None, "absent", "fails", "no headers"])
def test_only_a_compiler_that_works_is_used(fault, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("CXX", {"absent": "no-such-compiler", "fails": "false"}.get(fault, "g++"))
    if fault == "no headers":
        monkeypatch.setattr(hardware.sysconfig, "get_path", lambda _: str(tmp_path))
    assert hardware.can_compile("cpu") == (fault is None)
    assert ("torch.compile needs a working g++" in caplog.text) == (fault is not None)


def test_a_gpu_with_too_old_a_driver_is_not_passed_over(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=r"update the driver.*trainer\.accelerator=cpu"):
        hardware.choose_accelerator(TrainerSettings("auto"))
    assert hardware.choose_accelerator(TrainerSettings("cpu")) == "cpu"


def test_sbatch_starts_one_process_and_srun_all(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "2")
    assert not started_by_others()
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    assert started_by_others()


def test_the_expected_time_comes_once_in_the_first_minute_and_ignores_compiling():
    forecast, steps = Forecast(), 10_800
    lines = {
        seconds: line
        for step in range(1, steps + 1)
        if (line := forecast.after_step(step / steps, seconds := 30 + step / 2))
    }
    assert lines == {51.5: "expected time about 1 h 30 min, with 1 h 30 min to go"}


def test_the_expected_time_allows_for_slower_steps_to_come():
    forecast = Forecast(slower_from=0.5, slower_by=0.4)
    lines = [forecast.after_step(step / 3000, step) for step in range(100)]
    assert list(filter(None, lines)) == ["expected time about 1 h 0 min, with 1 h 0 min to go"]


def test_a_resumed_run_forecasts_from_its_own_pace():
    forecast = Forecast()
    lines = [forecast.after_step(0.5 + step / 2400, 3600 + step) for step in range(100)]
    assert list(filter(None, lines)) == ["expected time about 1 h 20 min, with 20 min to go"]


class Signalled(torch.utils.data.IterableDataset):
    def __iter__(self):
        os.kill(os.getpid(), signal.SIGUSR2)
        os.kill(os.getpid(), signal.SIGTERM)
        yield 1


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("in_a_job", [True, False])
def test_a_loader_of_a_cluster_job_survives_the_pre_emption_signals(monkeypatch, in_a_job):
    if in_a_job:
        monkeypatch.setenv("SUBMITIT_FOLDER", "jobs")
    loader = torch.utils.data.DataLoader(
        Signalled(),
        None,
        num_workers=1,
        worker_init_fn=leave_signals_to_the_job,
        multiprocessing_context="fork",
    )
    with nullcontext() if in_a_job else pytest.raises(RuntimeError, match="worker"):
        assert list(loader) == [1]


def test_denormal_numbers_are_flushed_only_while_training():
    with hardware.without_denormals():
        with hardware.without_denormals():
            assert sys.float_info.min / 2 == 0
        assert sys.float_info.min / 2 == 0
    assert sys.float_info.min / 2 > 0
