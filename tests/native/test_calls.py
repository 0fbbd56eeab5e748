"""The engine among threads, forks and signals, and the choice between it and PyTorch."""

import ctypes
import logging
import os
import shutil
import signal
import sys
import threading
import time
from ctypes import c_int32, c_void_p
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import SMALL, random_network, salt

import eform
from eform.native import choice, library, threads
from eform.native.choice import is_native
from eform.native.inference import NativeEngine
from eform.native.records import address
from eform.network.eform import NetworkSettings
from eform.structure.neighbors import GraphSettings
from eform.structure.record import as_crystal


def weights_of(network):
    return {name: one.numpy() for name, one in network.state_dict().items()}


def engine_of(settings):
    return NativeEngine(weights_of(random_network(settings)), vars(settings), GraphSettings())


@pytest.fixture
def entered(monkeypatch):
    """Set when a thread is about to enter the engine."""
    event, call = threading.Event(), library.Workspace.call

    def noting_call(*arguments):
        event.set()
        try:
            call(*arguments)
        except eform.InputError as error:
            event.error = str(error)
            raise

    monkeypatch.setattr(library.Workspace, "call", noting_call)
    return event


def test_a_fork_works_while_another_thread_is_in_the_engine(entered):
    engine, small = engine_of(NetworkSettings()), [as_crystal(salt())]
    expected = engine.evaluate(small)[0].energies
    entered.clear()
    other = threading.Thread(target=engine.evaluate, args=([as_crystal(salt() * 7)], True))
    other.start()
    entered.wait()
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        try:
            os._exit(not np.array_equal(engine.evaluate(small)[0].energies, expected))
        finally:
            os._exit(2)
    other.join()
    assert os.waitpid(child, 0)[1] == 0


def test_ctrl_c_stops_a_long_call_inside_the_engine(entered):
    engine, large = engine_of(NetworkSettings()), as_crystal(salt() * (25, 25, 20))
    assert len(large) == 100_000
    main = threading.get_ident()

    def interrupt():
        entered.wait()
        time.sleep(0.05)
        signal.pthread_kill(main, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        engine.evaluate([large])
    signal.signal(signal.SIGINT, before)
    assert entered.error == "the call was stopped"
    assert np.isfinite(engine.evaluate([as_crystal(salt())])[0].energies).all()


@pytest.mark.parametrize(
    ("group", "files", "quota"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/a", {"a/cpu.max": "50000 100000"}, 1),
        ("0::/a", {"a/cpu.max": "max 100000", "b/cpu.max": "1 1"}, np.inf),
        ("1:cpu:/docker/x", {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"}, 4),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, np.inf),
    ],
)
def test_the_quota_of_a_cgroup_is_found(tmp_path, group, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": f"4:memory:/m\n{group}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert threads.cpu_quota(tmp_path) == quota


def test_threads_follow_pytorch_or_the_environment_within_the_quota(monkeypatch):
    monkeypatch.setattr(threads, "cpu_quota", lambda: 5)
    monkeypatch.setenv("OMP_NUM_THREADS", "4,2")
    torch.set_num_threads(3)
    assert threads.thread_limit() == 3
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "torch")
        assert threads.thread_limit() == 4
        patch.setenv("OMP_NUM_THREADS", "64")
        assert threads.thread_limit() == 5


@pytest.mark.parametrize("fault", ["missing", "turned", "extra"])
def test_weights_that_do_not_fit_the_settings_are_refused(fault):
    weights, name = weights_of(random_network(SMALL)), "blocks.1.atom_in.weight"
    if fault == "missing":
        del weights[name]
    elif fault == "turned":
        weights[name] = weights[name].T
    else:
        weights["blocks.9.send.weight"] = weights[name]
    with pytest.raises(eform.InputError, match="more weights" if fault == "extra" else name):
        NativeEngine(weights, vars(SMALL), GraphSettings())


@pytest.mark.parametrize("fault", ["not built", "not a library", "other sources"])
def test_without_the_library_one_line_says_that_pytorch_works(monkeypatch, tmp_path, caplog, fault):
    if fault == "not built":
        monkeypatch.setattr(library, "FILE_NAME", "nothing.so")
    elif fault == "not a library":
        (tmp_path / "text.so").write_text("text")
        monkeypatch.setattr(library, "find_library", lambda: tmp_path / "text.so")
    else:
        monkeypatch.setattr(library, "INTERFACE", 0)
    monkeypatch.setattr(choice, "open_library", library.open_library.__wrapped__)
    choice._warn_once.cache_clear()
    with caplog.at_level(logging.WARNING):
        assert not is_native("auto") and not is_native("auto")
    (line,) = caplog.messages
    assert "PyTorch" in line and "install eform again" in line
    with pytest.raises(eform.InputError, match="install eform again"):
        is_native("native")


def test_instructions_that_the_processor_lacks_are_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("EFORM_INSTRUCTIONS", "avx1024")
    with pytest.raises(eform.InputError, match=r"EFORM_INSTRUCTIONS must be .*(baseline|neon)"):
        library.load_library(shutil.copy(library.find_library(), tmp_path))


def test_a_setting_forces_either_engine(monkeypatch):
    assert is_native("auto")
    assert not (is_native("torch") or is_native("auto", dtype="float64") or is_native("auto", 9))
    with pytest.raises(eform.InputError, match="float32"):
        is_native("native", dtype="float64")
    with pytest.raises(eform.InputError, match="auto, native or torch"):
        is_native("fast")
    monkeypatch.setenv("EFORM_ENGINE", "torch")
    assert (is_native("auto"), is_native("native")) == (False, True)


def test_threads_sleep_while_they_wait_for_a_slow_exchange():
    """One process of a simulation may wait long for another, and must not burn a quota then."""
    engine, atoms, burnt = engine_of(replace(SMALL, cell_mean=False)), 64, []

    @ctypes.CFUNCTYPE(None, c_void_p, c_void_p)
    def exchange(*_):
        before = time.process_time()
        time.sleep(0.1)
        burnt.append(time.process_time() - before)

    class Domain(ctypes.Structure):
        _fields_ = (
            *(("owned", c_int32), ("ghosts", c_int32), ("arrays", c_void_p * 4)),
            *(("mask", c_int32), ("reach", ctypes.c_double), ("hooks", type(exchange) * 3)),
        )

    lone = (
        np.ones(atoms, np.int32),
        np.zeros((atoms, 3)),
        np.zeros(atoms, np.int32),
        np.zeros(atoms),
    )
    domain = Domain(atoms, 0, tuple(map(address, lone)), -1, 9.0, (exchange, exchange))
    outputs = np.empty(atoms), np.empty((atoms, 3)), np.empty(6), None
    results = (c_void_p * 4)(*map(address, outputs))
    library.Workspace().call("evaluate_domain", engine._model, ctypes.byref(domain), 8, results)
    assert len(burnt) == 2 * SMALL.blocks and min(burnt) < 0.002
