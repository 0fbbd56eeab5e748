import signal
import sys

import pytest
import torch

from eform.training.config import hardware
from eform.training.config.settings import TrainerSettings
from eform.training.run.monitor import Forecast
from eform.training.run.trainer import leave_signals_to_the_job


@pytest.mark.parametrize(("precision", "in_training"), [("auto", "high"), ("fp32", "highest")])
def test_tf32_is_off_for_scores_and_for_fp32(precision, in_training):
    with hardware.full_precision():
        hardware.tune_process(TrainerSettings(precision=precision), "cuda")
        with hardware.full_precision():
            assert torch.get_float32_matmul_precision() == "highest"
        assert torch.get_float32_matmul_precision() == in_training


def test_only_a_gpu_needs_triton_to_compile(monkeypatch):
    monkeypatch.setattr(hardware.shutil, "which", str)
    monkeypatch.setattr(hardware, "has_triton", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert hardware.use_compiler(TrainerSettings("cpu"))
    with pytest.warns(UserWarning, match="Triton"):
        assert not hardware.use_compiler(TrainerSettings("cuda"))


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


def test_a_loader_of_a_cluster_job_survives_the_pre_emption_signals(monkeypatch):
    handlers = {}
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    leave_signals_to_the_job(0)
    assert not handlers
    monkeypatch.setenv("SUBMITIT_FOLDER", "jobs")
    leave_signals_to_the_job(0)
    assert handlers == {signal.SIGTERM: signal.SIG_IGN, signal.SIGUSR2: signal.SIG_IGN}


def test_denormal_numbers_are_flushed_only_while_training():
    with hardware.without_denormals():
        with hardware.without_denormals():
            assert sys.float_info.min / 2 == 0
        assert sys.float_info.min / 2 == 0
    assert sys.float_info.min / 2 > 0
