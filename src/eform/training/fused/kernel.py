"""Builds `block.cpp` for one shape of network."""

import ctypes
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import torch

from eform.errors import InputError
from eform.model.network import NetworkSettings
from eform.training.fused.topology import ROWS

LANES = 16
INSTRUCTIONS = ("fma", "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512bf16")


def can_fuse(settings: NetworkSettings, neighbors: int) -> bool:
    """The upper limits keep the kernel's buffers within a thread's stack."""
    return (
        torch.cpu._is_avx512_bf16_supported()
        and settings.width in range(LANES, 513, LANES)
        and settings.edge_width in range(LANES, 257, LANES)
        and settings.angle_channels in (8, 16)
        and settings.degree <= 8
        and neighbors <= 64
    )


@cache
def build_kernel(settings: NetworkSettings, neighbors: int) -> ctypes.CDLL:
    """It takes seconds and is not stored, so the cache folder holds data alone."""
    sizes = {
        "ATOM": settings.width,
        "EDGE": settings.edge_width,
        "CHANNELS": settings.angle_channels,
        "DEGREE": settings.degree,
        "MAX_EDGES": neighbors + ROWS,
        "TILE_NODES": ROWS,
        "TILE_EDGES": ROWS * neighbors,
    }
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder) / "block.so")
        command = [
            os.environ.get("CXX", "g++"),
            *("-std=c++17", "-O2", "-fno-strict-aliasing", "-fopenmp", "-shared", "-fPIC"),
            *(f"-m{name}" for name in INSTRUCTIONS),
            *(f"-D{name}={size}" for name, size in sizes.items()),
            *(str(Path(__file__).with_name("block.cpp")), "-o", library),
        ]
        built = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if built.returncode:
            raise InputError(
                f"{command[0]} could not build the training kernel: set CXX to g++ 10 or later, "
                f"or use trainer.compile=false\n{built.stderr[:2000]}"
            )
        kernel = ctypes.CDLL(library)
    kernel.saved_bytes.restype = ctypes.c_int64
    return kernel
