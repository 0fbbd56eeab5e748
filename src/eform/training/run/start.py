"""What a run starts from: its model, and its labels on that model's energy zero."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from ase.data import chemical_symbols

from eform import __version__
from eform.data.graph_cache import GraphCache
from eform.data.sources import DataSet
from eform.errors import require
from eform.labelling.shards import teachers
from eform.network.eform import Network
from eform.potential.model import OWN_KIND, Model
from eform.potential.scales import SCALES, elemental_energies
from eform.potential.target import TOTALS, Target
from eform.structure.record import MAX_ATOMIC_NUMBER
from eform.training.batches.edges import EdgeLists
from eform.training.batches.energies import (
    fit_zero,
    less_zero,
    on_scale,
    scale_shifts,
    without_partly_oxidised,
)
from eform.training.batches.frames import Frames
from eform.training.batches.replay import replay_frames
from eform.training.batches.sources import file_frames, shard_folders, shard_frames
from eform.training.calibration.fit import only_of
from eform.training.calibration.leaks import row_hashes
from eform.training.eform_network import start as networks_of
from eform.training.losses.pooling import fit_target
from eform.training.other_network import check_contract, new_network
from eform.training.run.plan import Plan
from eform.training.run.validation import Probe

SAMPLE_ROWS = 2000  # enough to move a trained model to another energy zero
RIDGE = 0.02
LARGE_ENERGY = 100.0  # eV an atom; beyond it, float32 loses the digits that matter
OTHER_ZERO = 1.0  # eV; a source whose typical element is further off has another code's zero


@dataclass(frozen=True)
class Start:
    """The labels of `own` and `sources` are what the networks themselves should give.

    `shifts` took the data set's labels to the model's scale, and `zeros` were taken from each
    source, for which training may move the elements in `free_zeros`. The run has labels for
    `elements`.
    """

    model: Model
    own: Frames
    sources: dict[str, Frames]
    shifts: np.ndarray
    zeros: dict[str, np.ndarray]
    free_zeros: dict[str, list[int]]
    elements: list[int]


def prepare(plan: Plan) -> Start:
    settings, data, split = plan.settings, plan.data, plan.split
    target = fit_target(data.target, data.table, split.train)
    if scale := settings.learn_scale:
        target = Target("energy" if scale == "mixed" else "e_form", scale=scale)
    shifts = scale_shifts(data, target.scale)
    table = on_scale(data, shifts)
    graphs: GraphCache | EdgeLists
    if settings.kind == OWN_KIND:
        graph = settings.graph
        graphs = GraphCache(data.folder, graph, settings.symmetry, data.learns_forces)
    else:
        graph = new_network(settings).graph
        graphs = EdgeLists(data, graph)
    train, held_out = (
        rows if graphs.forces else rows[np.isfinite(table.labels[rows])]
        for rows in (split.train, split.validation)
    )
    if _loses_hubbard(data, target):
        train = without_partly_oxidised(table, train)
    own = Frames(table, train, held_out, graph, graphs)
    sources = {
        name: shard_frames(name, settings, data, split, table.labels)
        for name in shard_folders(settings)
    }
    for name, file in plan.files.items():
        share = settings.sources[name].held_out
        sources[name] = file_frames(file, target.scale, share, settings.graph)
    sources = {name: replace(frames, graph=graph) for name, frames in sources.items()}
    labelled_like = {"teacher": data, **plan.files}
    for name in [name for name in sources if _loses_hubbard(labelled_like.get(name), target)]:
        frames = sources[name]
        train, held_out = (
            without_partly_oxidised(frames.table, rows) for rows in (frames.train, frames.held_out)
        )
        sources[name] = replace(frames, train=train, held_out=held_out)
    elements = sorted({number for one in (own, *sources.values()) for number in one.elements})

    torch.manual_seed(settings.seed)
    model = _starting_model(plan, target, own, elements)
    model.trained_rows = _rows_seen(plan, sources)
    own = _for_networks(own, model)
    sources = {name: _for_networks(frames, model) for name, frames in sources.items()}
    zeros, free_zeros = {}, {}
    aligned = set(own.elements)
    if "teacher" in sources:  # frames that could not be aligned fix no element's zero
        aligned.update(sources["teacher"].elements_with_energies)
    for name in sorted(settings.sources):
        frames, stated = sources[name], settings.sources[name].zero
        known = np.array([stated.get(symbol, 0.0) for symbol in chemical_symbols])
        shared = aligned.intersection(frames.elements)
        free_zeros[name] = sorted(one for one in shared if chemical_symbols[one] not in stated)
        rest = replace(frames, table=less_zero(frames.table, known))
        zeros[name] = known + _source_zero(name, rest, free_zeros[name], model, plan)
        # The source's zero is known only for the elements of its own training frames.
        held_out = frames.held_out[only_of(frames.elements, frames.table, frames.held_out)]
        sources[name] = replace(
            frames, table=less_zero(frames.table, zeros[name]), held_out=held_out
        )
        aligned.update(frames.elements_with_energies)
    if plan.base and settings.replay.enabled:
        sources["replay"] = replay_frames(settings, model, plan.base.elements)
    return Start(model, own, sources, shifts, zeros, free_zeros, elements)


def _loses_hubbard(data: DataSet | None, target: Target) -> bool:
    """Whether its energies have +U, and the network learns them without that constant."""
    return target.scale == "mixed" and data is not None and data.target.scale in SCALES


def _starting_model(plan: Plan, target: Target, own: Frames, elements: list[int]) -> Model:
    """New networks, or those of the base, made ready for the target and its energy zero."""
    settings, base = plan.settings, plan.base
    known = sorted({*elements, *(base.elements if base else ())})
    kept = base if base and _keeps_head(base, plan.data, own.train) else None
    if kept and not target.is_energy:
        target = kept.target
    sample = _sample(own, settings.seed)
    networks: list[Any]
    if isinstance(own.cache, GraphCache):
        networks = networks_of.starting_networks(settings, base, own.cache, sample)
    else:
        networks = deepcopy(base.networks) if base else []
        networks += [new_network(settings) for _ in range(len(networks), settings.members)]
        for network in networks:
            check_contract(network, own)
    model = Model(networks[0], own.graph, known, _provenance(plan), target=target)
    model.siblings, model.calibration = networks[1:], base.calibration if base else {}
    if target.is_energy and settings.data.rules > 1:
        model.reference_energies = _reference_energies(own, target, kept)
        own = replace(own, table=less_zero(own.table, model.reference_energies))
    if target.scale == "mixed":
        model.stated_scale = "mp2020"

    for network in networks:
        if isinstance(network, Network):
            if base and not kept:
                networks_of.reset_head(network)
            if base:
                networks_of.reset_elements(network, sorted(set(known) - set(base.elements)))
            if not target.is_energy:
                networks_of.remove_core(network)
                absent = sorted({*range(MAX_ATOMIC_NUMBER + 1)} - {*known})
                networks_of.reset_elements(network, absent)
        else:
            network.witness.zero_()
            network.offsets *= kept is not None
        if not target.is_energy:
            continue
        if not kept:
            _shift(network, target, own, own.train, own.table.labels[own.train])
        elif (
            known != kept.elements
            or kept.target.scale != target.scale
            or kept.provenance.get("data") != plan.data.provenance
            or kept.network.settings != network.settings
            or kept.reference_energies is not model.reference_energies
        ):
            labels = own.table.labels[sample]
            values = Probe([network], settings).values(target, own, sample)
            elemental = np.nan_to_num(elemental_energies())
            step = labels - less_zero(own.table, elemental).labels[sample]
            if sign := _towards_total(kept.target.scale, target.scale, labels - values, step):
                networks_of.shift_energies(network, sign * elemental)
                values = values + sign * step
            _shift(network, target, own, sample, labels - values)
    return model


def _towards_total(old: str | None, new: str | None, lacking: np.ndarray, step: np.ndarray) -> int:
    """1 from formation energies to total ones, and -1 back. `step` is the rows' own, in eV/atom.

    Labels on an unstated scale show which they are by what the starting model is `lacking`.
    """
    if old in TOTALS and new == "own":
        return -int(np.nansum(np.abs(lacking + step)) < np.nansum(np.abs(lacking)))
    return 0 if "own" in (old, new) else (new in TOTALS) - (old in TOTALS)


def _sample(frames: Frames, seed: int) -> np.ndarray:
    return frames.train[np.random.default_rng(seed).permutation(len(frames.train))[:SAMPLE_ROWS]]


def _keeps_head(base: Model, data: DataSet, rows: np.ndarray) -> bool:
    """Energies on another scale only need another zero; another property needs a new head."""
    old, new = base.target, data.target
    if old.is_energy or new.is_energy:
        return old.is_energy and new.is_energy
    lowest = data.table.labels[rows].min()
    in_range = lowest > 0 if old.logarithmic else old.floor is None or lowest >= old.floor
    return old.same_property(new) and old.pooling == new.pooling and bool(in_range)


def _reference_energies(own: Frames, target: Target, base: Model | None) -> np.ndarray | None:
    """The bulk of an all-electron energy, which stays outside the network and in float64."""
    labels = own.table.labels[own.train]
    if not (np.abs(labels) > LARGE_ENERGY).any():
        return None
    if base and base.reference_energies is not None:
        rest = less_zero(own.table, base.reference_energies).labels[own.train]
        if np.nanmax(np.abs(rest)) < LARGE_ENERGY:
            return base.reference_energies
    return fit_zero(own.table, own.train, labels)


def _shift(
    network: Network, target: Target, frames: Frames, rows: np.ndarray, lacking: np.ndarray
) -> None:
    ridge = RIDGE
    if target.scale in TOTALS and np.isfinite(lacking).any():
        # An element's total energy may be many eV, even if the element is rare.
        ridge /= max(1.0, np.nanmean(lacking**2))
    networks_of.shift_energies(network, fit_zero(frames.table, rows, lacking, ridge))


def _for_networks(frames: Frames, model: Model) -> Frames:
    rows = frames.held_out[only_of(model.elements, frames.table, frames.held_out)]
    return replace(frames, table=less_zero(frames.table, model.reference_energies), held_out=rows)


def _source_zero(
    name: str, frames: Frames, shared: list[int], model: Model, plan: Plan
) -> np.ndarray:
    """A first estimate, in eV by atomic number; training refines it.

    For an element that is not `shared` with other labels, the source's zero becomes the model's.
    """
    rows = _sample(frames, plan.settings.seed)
    values = Probe(model.networks, plan.settings).values(model.target, frames, rows)
    excess = frames.table.labels[rows] - values
    zero = fit_zero(frames.table, rows, excess)
    # A large data set has a few failed calculations, which would throw a rare element off.
    rest = less_zero(frames.table, zero).labels[rows] - values
    is_sound = np.abs(rest) < OTHER_ZERO
    zero += fit_zero(frames.table, rows[is_sound], rest[is_sound])
    new = np.setdiff1d(frames.elements, shared)
    is_other = len(shared) > 0 and np.median(np.abs(zero[shared])) > OTHER_ZERO
    stated = plan.settings.sources[name].zero
    unknown = [chemical_symbols[one] for one in new if chemical_symbols[one] not in stated]
    require(
        not (is_other and unknown) or model.target.scale == "own",
        f"sources.{name} has another energy zero than {plan.data.name}, which has no "
        f"{', '.join(unknown)} to align it by: add rows with those elements to the data set, "
        f"give +sources.{name}.zero, or set data.scale=own",
    )
    is_new = np.isin(np.arange(len(zero)), new)
    for network in model.networks:
        networks_of.shift_energies(network, zero * is_new)
    # On the same zero, a small fitted value only shows the starting model's errors.
    return np.asarray(zero * ~is_new * (is_other | (np.abs(zero) > OTHER_ZERO)))


def _rows_seen(plan: Plan, sources: dict[str, Frames]) -> np.ndarray:
    """Validation rows count as seen: they steer the choice of a model."""
    hashes = [row_hashes(plan.data.table, np.r_[plan.split.train, plan.split.validation])]
    for name, file in plan.files.items():
        hashes.append(row_hashes(file.table, np.r_[sources[name].train, sources[name].held_out]))
    return np.unique(np.concatenate([*hashes, *([plan.base.trained_rows] if plan.base else [])]))


def _provenance(plan: Plan) -> dict[str, Any]:
    settings, data, split = plan.settings, plan.data, plan.split
    before = plan.base.provenance if plan.base else {}
    taught, files = list(before.get("teachers", [])), list(before.get("sources", []))
    for folders in shard_folders(settings).values():
        taught += [one for one in teachers(folders) if one not in taught]
    files += [one.provenance for one in plan.files.values() if one.provenance not in files]
    forces = {
        "data": data.learns_forces,
        "teacher": bool(shard_folders(settings)),
        "sources": any(one.learns_forces for one in plan.files.values()),
        "springs": bool(settings.springs.enabled),
        "replay": bool(settings.replay.enabled and before.get("relaxes")),
    }
    is_real = forces["data"] or forces["teacher"] or forces["sources"]
    record = {
        "eform": __version__,
        "data": data.provenance,
        "task": data.task,
        "fold": settings.fold,
        "seed": settings.seed,
        "training_rows": len(split.train),
        "relaxes": any(forces.values()),
        "forces": is_real or (forces["replay"] and bool(before.get("forces"))),
        "forces_from": [name for name, is_used in forces.items() if is_used],
        "teachers": taught,
        "sources": files,
        "init_from": {key: value for key, value in before.items() if key != "seen"} or None,
        "seen": before.get("seen", []),
    }
    if settings.learn_scale not in (None, data.target.scale):
        record["labels_scale"] = data.target.scale
    return record
