"""Choices that depend on the machine."""

import ctypes
import os
import platform
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.utils._triton import has_triton

from eform.errors import InputError
from eform.training.config.settings import TrainerSettings

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def choose_accelerator(settings: TrainerSettings) -> str:
    if settings.accelerator == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if settings.accelerator == "cuda" and torch.cuda.device_count() < settings.devices:
        raise InputError(
            f"trainer.devices is {settings.devices}, and {torch.cuda.device_count()} GPUs exist"
        )
    return settings.accelerator


def use_bf16(settings: TrainerSettings, accelerator: str) -> bool:
    """Emulated bf16 is slower than fp32, so `auto` asks for the real instructions."""
    if settings.precision != "auto":
        return settings.precision == "bf16"
    if accelerator == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def use_compiler(settings: TrainerSettings) -> bool:
    """Whether the torch engine may call `torch.compile`; the native engine has no use for it."""
    if not settings.compile:
        return False
    if not shutil.which(os.environ.get("CXX", "g++")):
        missing = "g++ (or CXX)"
    elif choose_accelerator(settings) == "cuda" and not has_triton():
        missing = "Triton, and a GPU that it supports"
    else:
        return True
    if settings.engine != "native":
        warnings.warn(f"torch.compile needs {missing}; training is slower without", stacklevel=2)
    return False


@contextmanager
def full_precision() -> Iterator[None]:
    """For scoring: TF32 keeps 10 bits of each factor, and a score must not depend on it."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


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
    precision = torch.get_float32_matmul_precision()
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
        torch.set_float32_matmul_precision(precision)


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
