"""The model that a run starts from, and the record of what it will have seen."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch

from eform import __version__
from eform.data.folds import Split
from eform.data.graph_cache import GraphCache
from eform.data.sources import DataSet
from eform.data.table import CrystalTable
from eform.labelling.shards import teachers
from eform.network.eform import Network, energy_per_atom, network_inputs
from eform.network.graph import CrystalGraph
from eform.potential.file import Model
from eform.potential.scales import elemental_energies
from eform.structure.symmetry import prototype
from eform.training.config.settings import RunSettings
from eform.training.losses.pooling import fit_target
from eform.training.run.local import without_cell_mean
from eform.training.run.validation import Probe, in_batches

OFFSET_ROWS = 2000  # enough to move a trained model to another energy scale
OFFSET_RIDGE = 0.02
LOCAL_NODES = 8000  # enough to guess a cell's mean from its atoms
MEMBER_NOISE = 0.03
HEAD = ("readout_hidden.weight", "readout_hidden.bias", "readout", "offsets", "core_radii")


def starting_model(
    settings: RunSettings, data: DataSet, graphs: GraphCache, split: Split, base: Model | None
) -> Model:
    """New networks, or those of `base`, made ready for the training rows' target and scale."""
    torch.manual_seed(settings.seed)
    table, rows = data.table, split.train
    known = base.elements if base else []
    present = np.flatnonzero(table.compositions(rows).any(axis=0)).tolist()
    new = sorted(set(present) - set(known))
    sample = rows[np.random.default_rng(settings.seed).permutation(len(rows))[:OFFSET_ROWS]]
    keeps_head = base is not None and _keeps_head(base, data, rows)
    target = fit_target(data.target, table, rows)
    if base and keeps_head and not target.is_energy:
        target = base.target

    networks = _networks(settings, base, graphs, sample)
    for network in networks:
        if base and not keeps_head:
            head = Network(network.settings).state_dict()
            network.load_state_dict({name: head[name] for name in HEAD}, strict=False)
        if base:
            # A new element starts as the sum of its period and its group.
            network.element_embedding.data[new] = 0
        if not target.is_energy:
            network.core_radii.zero_()
            unseen = np.setdiff1d(np.arange(len(network.offsets)), known + new)
            network.element_embedding.data[unseen] = 0
        elif base is None or not keeps_head:
            _shift_offsets(network, data, rows, table.labels[rows])
        elif (
            new
            or base.target.scale != target.scale
            or base.provenance.get("data") != data.provenance
            or base.network.settings != network.settings
        ):
            _change_references(network, base.target.scale, target.scale)
            probe = Probe(Model(network, settings.graph, known), settings)
            residual = table.labels[sample] - probe.values(target, table, graphs, sample)
            _shift_offsets(network, data, sample, residual)

    # Validation rows count as seen: they steer the choice of a model.
    used = np.concatenate([rows, split.validation])
    return Model(
        networks[0],
        settings.graph,
        sorted(known + new),
        _provenance(settings, data, split, base),
        np.union1d(base.trained_rows if base else np.zeros(0, np.int64), _hashes(table, used)),
        target,
        base.calibration if base else {},
        networks[1:],
    )


def cached_predictions(network: Network, graphs: GraphCache, rows: np.ndarray) -> np.ndarray:
    """Energies in eV/atom from the orbit graphs, through PyTorch. Runs use `Probe`."""
    device, predictions = network.offsets.device, np.empty(len(rows))
    for members in in_batches(graphs, rows, device):
        graph = CrystalGraph.from_arrays(graphs.arrays(rows[members]), torch.float32).to(device)
        atomic = network(*network_inputs(graph), len(members)).detach()
        predictions[members] = energy_per_atom(atomic, graph).cpu().numpy()
    return predictions


def count_seen_test_rows(base: Model, data: DataSet, split: Split) -> int:
    """Test rows that `base` has learnt from, apart from twins of this fold's own training rows."""
    own = _hashes(data.table, np.concatenate([split.train, split.validation]))
    foreign = np.setdiff1d(base.trained_rows, own)
    return int(np.isin(_hashes(data.table, split.test), foreign).sum())


def _hashes(table: CrystalTable, rows: np.ndarray) -> np.ndarray:
    return table.fingerprints(rows[np.isfinite(table.labels[rows])])


def _keeps_head(base: Model, data: DataSet, rows: np.ndarray) -> bool:
    """Energies on another scale only need other offsets; another property needs a new head."""
    old, new = base.target, data.target
    if old.is_energy or new.is_energy:
        return old.is_energy and new.is_energy
    in_range = not old.logarithmic or data.table.labels[rows].min() > 0
    return old.same_property(new) and old.pooling == new.pooling and bool(in_range)


def _networks(
    settings: RunSettings, base: Model | None, graphs: GraphCache, sample: np.ndarray
) -> list[Network]:
    if base is None:
        return [Network(settings.model) for _ in range(settings.members)]
    networks = deepcopy(base.networks)
    if base.network.settings.cell_mean and not settings.model.cell_mean:
        rows = sample[: 1 + np.searchsorted(np.cumsum(graphs.nodes[sample]), LOCAL_NODES)]
        batches = [
            CrystalGraph.from_arrays(graphs.arrays(rows[members]), torch.float32)
            for members in in_batches(graphs, rows, torch.device("cpu"))
        ]
        networks = [without_cell_mean(network, batches) for network in networks]
    further = range(len(networks), settings.members)
    return networks + [_shaken(networks[member % len(networks)]) for member in further]


def _shaken(network: Network) -> Network:
    """All members take the same batches, so exact copies would stay alike."""
    copy = deepcopy(network)
    for weight in copy.blocks.parameters():
        weight.data *= 1 + MEMBER_NOISE * torch.randn_like(weight)
    return copy


def _provenance(
    settings: RunSettings, data: DataSet, split: Split, base: Model | None
) -> dict[str, Any]:
    table, before = data.table, base.provenance if base else {}
    used = np.concatenate([split.train, split.validation])
    elemental = used[np.count_nonzero(table.compositions(used), axis=1) == 1]
    seen = {prototype(table.crystal(row)) for row in elemental}
    taught = list(before.get("teachers", []))
    if settings.teacher.folders:
        taught += [one for one in teachers(settings.teacher.folders) if one not in taught]
    sources = {
        "data": data.learns_slopes,
        "teacher": bool(settings.teacher.folders),
        "springs": bool(settings.springs.enabled),
        "replay": settings.replay.enabled and bool(before.get("relaxes")),
    }
    keeps_forces = sources["replay"] and bool(before.get("forces"))
    return {
        "eform": __version__,
        "data": data.provenance,
        "fold": settings.fold,
        "seed": settings.seed,
        "training_rows": len(split.train),
        "relaxes": any(sources.values()),
        "forces": sources["data"] or sources["teacher"] or keeps_forces,
        "forces_from": [name for name, is_used in sources.items() if is_used],
        "teachers": taught,
        "init_from": {key: value for key, value in before.items() if key != "seen"} or None,
        "seen": sorted(seen.union(before.get("seen", []))),
    }


def _change_references(network: Network, old: str | None, new: str | None) -> None:
    """Between formation and total energies, so that elements that the data lacks move too."""
    if "own" not in (old, new) and (sign := (new == "total") - (old == "total")):
        network.offsets.data += sign * torch.tensor(np.nan_to_num(elemental_energies())).float()


def _shift_offsets(network: Network, data: DataSet, rows: np.ndarray, residual: np.ndarray) -> None:
    labelled = np.isfinite(residual)
    counts, residual = data.table.compositions(rows[labelled]), residual[labelled]
    fractions = counts / counts.sum(axis=1, keepdims=True)
    ridge = OFFSET_RIDGE
    if data.target.scale == "total" and len(residual):
        # An element's total energy may be thousands of eV, even if the element is rare.
        ridge /= max(1.0, np.mean(residual**2))
    normal = fractions.T @ fractions + ridge * np.eye(counts.shape[1])
    network.offsets.data += torch.tensor(np.linalg.solve(normal, fractions.T @ residual)).float()
