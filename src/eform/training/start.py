"""The model that a run starts from, and the record of what it will have seen."""

from typing import Any

import numpy as np
import torch

from eform import __version__
from eform.crystal.graph import CrystalGraph
from eform.crystal.symmetry import prototype
from eform.data.folds import Split
from eform.data.graph_cache import GraphCache
from eform.data.packing import pack
from eform.data.sources import DataSet
from eform.model.file import Model
from eform.model.network import Network, energy_per_atom, network_inputs
from eform.training.settings import RunSettings

OFFSET_ROWS = 2000  # enough to move a trained model to another energy scale
OFFSET_RIDGE = 0.02


@torch.no_grad()
def cached_predictions(network: Network, graphs: GraphCache, rows: np.ndarray) -> np.ndarray:
    """Energies in eV/atom from the orbit graphs: quick, and exact for exactly symmetric cells."""
    device = network.offsets.device
    size = 512 if device.type == "cpu" else 16_384
    predictions = np.empty(len(rows))
    for members in pack(range(len(rows)), graphs.nodes[rows], size, size):
        graph = CrystalGraph.from_arrays(graphs.arrays(rows[members]), torch.float32).to(device)
        atomic = network(*network_inputs(graph), len(members))
        predictions[members] = energy_per_atom(atomic, graph).cpu().numpy()
    return predictions


def starting_model(
    settings: RunSettings, data: DataSet, graphs: GraphCache, split: Split, base: Model | None
) -> Model:
    """A new network, or `base`, with element offsets fitted to the training rows."""
    torch.manual_seed(settings.seed)
    start = base or Model(Network(settings.model), settings.graph, [])
    table, network, rows = data.table, start.network, split.train
    counts = table.compositions(rows)
    new = sorted(set(np.flatnonzero(counts.any(axis=0)).tolist()) - set(start.elements))
    if base is None:
        _shift_offsets(network, counts, table.labels[rows])
    elif new or base.provenance.get("data") != data.provenance:
        # A new element starts as the sum of its period and its group.
        network.element_embedding.data[new] = 0
        picks = np.random.default_rng(settings.seed).permutation(len(rows))[:OFFSET_ROWS]
        residual = table.labels[rows[picks]] - cached_predictions(network, graphs, rows[picks])
        _shift_offsets(network, counts[picks], residual)

    elemental = rows[np.count_nonzero(counts, axis=1) == 1]
    seen = {prototype(table.crystal(row)) for row in elemental}
    earlier = {key: value for key, value in start.provenance.items() if key != "seen"}
    provenance: dict[str, Any] = {
        "eform": __version__,
        "data": data.provenance,
        "fold": settings.fold,
        "seed": settings.seed,
        "training_rows": len(rows),
        "relaxes": settings.springs.enabled,
        "init_from": earlier or None,
        "seen": sorted(seen.union(start.provenance.get("seen", []))),
    }
    # Validation rows count: they steer the choice of a model.
    used = table.fingerprints(np.concatenate([rows, split.validation]))
    elements = sorted(start.elements + new)
    return Model(
        network, settings.graph, elements, provenance, np.union1d(start.trained_rows, used)
    )


def count_seen_test_rows(base: Model, data: DataSet, split: Split) -> int:
    """Test rows that `base` has learnt from, apart from twins of this fold's own training rows."""
    own = data.table.fingerprints(np.concatenate([split.train, split.validation]))
    foreign = np.setdiff1d(base.trained_rows, own)
    return int(np.isin(data.table.fingerprints(split.test), foreign).sum())


def _shift_offsets(network: Network, counts: np.ndarray, residual: np.ndarray) -> None:
    fractions = counts / counts.sum(axis=1, keepdims=True)
    normal = fractions.T @ fractions + OFFSET_RIDGE * np.eye(counts.shape[1])
    network.offsets.data += torch.tensor(np.linalg.solve(normal, fractions.T @ residual)).float()
