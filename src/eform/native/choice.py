"""The one place that chooses between the native engine and PyTorch."""

import logging
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from eform.errors import InputError
from eform.native.build import BuildError
from eform.native.evaluation import Engine
from eform.native.inference import NativeEngine
from eform.native.library import open_library
from eform.network.eform import Network, NetworkSettings
from eform.network.native_weights import MAX_DEGREE
from eform.structure.neighbors import GraphSettings
from eform.structure.record import Crystal

log = logging.getLogger(__name__)
ENGINES = ("auto", "native", "torch")


def is_native(
    engine: str, degree: int = 1, device: str = "cpu", dtype: torch.dtype = torch.float32
) -> bool:
    """`engine` is auto, native or torch; `EFORM_ENGINE` takes the place of auto."""
    if engine == "auto":
        engine = os.environ.get("EFORM_ENGINE") or "auto"
    if engine not in ENGINES:
        raise InputError(f"the engine must be auto, native or torch, not {engine!r}")
    if engine == "torch":
        return False
    if device != "cpu" or dtype != torch.float32:
        if engine == "native":
            raise InputError("the native engine works in float32 on the CPU only")
        return False
    try:
        if degree > MAX_DEGREE:
            raise BuildError(f"it takes angles up to degree {MAX_DEGREE}")
        open_library()
    except BuildError as error:
        if engine == "native":
            raise InputError(f"the native engine cannot be used: {error}") from error
        _warn_once(f"PyTorch does the work, several times slower than the native engine: {error}")
        return False
    return True


def has_bf16_kernel(network: NetworkSettings, graph: GraphSettings) -> bool:
    """Whether native training can take its energy loss in bf16."""
    from eform.network.bf16.kernel import build_kernel, can_fuse

    if not can_fuse(network, graph.neighbors):
        return False
    try:
        build_kernel(network, graph.neighbors)
    except BuildError as error:
        _warn_once(f"Training in fp32, since bf16 needs g++ 10 or later with OpenMP: {error}")
        return False
    return True


@cache
def _warn_once(message: str) -> None:
    log.warning(message)


def choose_engine(network: Network, graph: GraphSettings, engine: str = "auto") -> Engine:
    """The network must be on its device, in its precision."""
    like = network.offsets
    if is_native(engine, network.settings.degree, like.device.type, like.dtype):
        return NativeEngine(network, graph)
    # Imported here, since torch-geometric takes seconds.
    from eform.network.torch_engine import TorchEngine

    return TorchEngine(network, graph)


def atom_graph_arrays(
    crystals: Sequence[Crystal], settings: GraphSettings, engine: str = "auto"
) -> dict[str, Any]:
    """A graph with a node for each atom, for crystals that have passed `check_geometry`."""
    from eform.network.graph import find_nodes, graph_arrays
    from eform.network.native_graph import native_graph_arrays

    if is_native(engine):
        return native_graph_arrays(crystals, settings)
    return graph_arrays([find_nodes(crystal, settings) for crystal in crystals], settings)
