"""Choices that depend on the machine."""

import ctypes
import logging
import os
import platform
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.utils._triton import has_triton

from eform.errors import InputError
from eform.training.config.settings import TrainerSettings

log = logging.getLogger(__name__)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
# What `torch.compile` and Triton ask of a compiler.
TRIAL_SOURCE = b"#include <Python.h>\n#include <omp.h>\n#include <optional>\n"


def choose_accelerator(settings: TrainerSettings) -> str:
    if settings.accelerator == "cpu":
        return "cpu"
    cards = torch.cuda.device_count()  # from the driver, even one that is too old for PyTorch
    if cards and not torch.cuda.is_available():
        raise InputError(
            f"this machine has a GPU, but PyTorch's CUDA {torch.version.cuda} cannot use it: "
            "update the driver, install a PyTorch that suits it, or set trainer.accelerator=cpu"
        )
    if not cards and settings.accelerator == "auto":
        return "cpu"
    if cards < settings.devices:
        raise InputError(f"trainer.devices is {settings.devices}, and {cards} GPUs exist")
    return "cuda"


def describe_device(settings: TrainerSettings, accelerator: str) -> str:
    threads = torch.get_num_threads()
    cpu = f"the CPU ({threads} thread{'s' * (threads > 1)})"
    one = torch.cuda.get_device_name() if accelerator == "cuda" else cpu
    ranks = settings.devices * settings.num_nodes
    return one if ranks == 1 else f"{ranks} × {one}"


def use_bf16(settings: TrainerSettings, accelerator: str) -> bool:
    """Emulated bf16 is slower than fp32, so `auto` asks for the real instructions."""
    if settings.precision != "auto":
        return settings.precision == "bf16"
    if accelerator == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def can_compile(accelerator: str) -> bool:
    """Whether `torch.compile` would work here. It says what is missing if not."""
    command = [*shlex.split(os.environ.get("CXX", "g++")), "-std=c++17", "-fopenmp"]
    command += ["-fsyntax-only", "-I", sysconfig.get_path("include"), "-x", "c++", "-"]
    try:
        subprocess.run(command, input=TRIAL_SOURCE, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        missing = "a working g++ (or CXX) with OpenMP, and Python's headers"
    else:
        if accelerator != "cuda" or has_triton():
            return True
        missing = "Triton, and a GPU that it supports"
    log.warning("Training is slower, as torch.compile needs %s", missing)
    return False


@contextmanager
def matmul_precision(precision: str) -> Iterator[None]:
    """TF32 (`high`) keeps 10 bits of each factor, so scores are computed with `highest`."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    before, each_before = "highest", [backend.fp32_precision for backend in backends]
    with suppress(RuntimeError):  # it has no answer if the caller has set `fp32_precision`
        before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
        for backend, value in zip(backends, each_before, strict=True):
            backend.fp32_precision = value


@contextmanager
def without_denormals() -> Iterator[None]:
    """They are slow on x86. The setting is the thread's, so it changes NumPy's results too."""
    before = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(before)


@contextmanager
def keeping_torch_modes() -> Iterator[None]:
    """A run sets these for the whole process, and a caller's own code must not inherit them."""
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    try:
        with matmul_precision("highest"):
            yield
    finally:
        torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)


def tune_process(settings: TrainerSettings, accelerator: str) -> None:
    # Deterministic mode would otherwise fill every new buffer with NaN.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if settings.threads:
        torch.set_num_threads(settings.threads)
        if settings.devices * settings.num_nodes > 1:
            # Without this variable, Lightning shares the cores out again as DDP starts.
            os.environ["OMP_NUM_THREADS"] = str(settings.threads)
    if accelerator == "cuda":
        torch.set_float32_matmul_precision("highest" if settings.precision == "fp32" else "high")
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each step gives its buffers back to the kernel, and faults them in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
