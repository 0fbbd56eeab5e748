"""Builds `block.cpp` for one shape of network."""

import ctypes
from functools import cache
from pathlib import Path

import torch

from eform.native.build import BuildError, load_library
from eform.native.choice import _warn_once
from eform.network.bf16.topology import ROWS
from eform.network.eform import NetworkSettings
from eform.structure.neighbors import GraphSettings

LANES = 16
INSTRUCTIONS = ("fma", "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512bf16")
FLAGS = ("-fno-strict-aliasing", "-fopenmp", *(f"-m{name}" for name in INSTRUCTIONS))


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
    sizes = {
        "ATOM": settings.width,
        "EDGE": settings.edge_width,
        "CHANNELS": settings.angle_channels,
        "DEGREE": settings.degree,
        "MAX_EDGES": neighbors + ROWS,
        "TILE_NODES": ROWS,
        "TILE_EDGES": ROWS * neighbors,
    }
    flags = [*FLAGS, *(f"-D{name}={size}" for name, size in sizes.items())]
    kernel = load_library(Path(__file__).with_name("block.cpp"), flags)
    kernel.saved_bytes.restype = ctypes.c_int64
    return kernel


def has_bf16_kernel(network: NetworkSettings, graph: GraphSettings) -> bool:
    """Whether native training can take its energy loss in bf16."""
    if not can_fuse(network, graph.neighbors):
        return False
    try:
        build_kernel(network, graph.neighbors)
    except BuildError as error:
        _warn_once(f"Training in fp32, since bf16 needs g++ 10 or later with OpenMP: {error}")
        return False
    return True
