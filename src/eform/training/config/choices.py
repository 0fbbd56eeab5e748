"""The settings that a run settles from its data and its base model, and what it warns of."""

import logging
from dataclasses import replace

import numpy as np

from eform.data.folds import Split, split_rows
from eform.data.sources import DataSet
from eform.errors import InputError, require
from eform.potential.file import Model
from eform.training.batches.morse import minima
from eform.training.config.settings import RunSettings

log = logging.getLogger(__name__)


def with_base(settings: RunSettings, base: Model) -> RunSettings:
    """The base fixes the graph and the network, except that it may be made local."""
    network = base.network.settings
    return replace(
        settings,
        graph=base.graph,
        model=replace(network, cell_mean=network.cell_mean and settings.model.cell_mean),
        priors=False,
        members=max(settings.members, len(base.networks)),
    )


def choose_split(settings: RunSettings, data: DataSet) -> Split:
    held_out, groups = 0 if settings.refit else settings.validation_rows, data.table.groups
    hint = "" if groups is None else "; a group is never split, unless data.group=none"
    try:
        split = split_rows(data.table.test_fold, settings.fold, held_out, groups)
    except InputError as error:
        raise InputError(f"{error}: use fold=all{hint}") from None
    if hint and held_out and not len(split.validation):
        log.warning("There are too few groups of frames to hold one out for validation%s", hint)
    if not settings.test:
        return replace(split, test=split.test[:0])
    if not len(split.test) and settings.fold != "all":
        raise InputError(
            f"fold {settings.fold} has no test rows: use fold=all, or test=false{hint}"
        )
    return split


def with_data(settings: RunSettings, data: DataSet, split: Split) -> RunSettings:
    """Settle `springs.enabled=null`, and refuse the terms that need an energy if it is none."""
    springs, target, table = settings.springs, data.target, data.table
    terms = {
        "springs.enabled=true": springs.enabled,
        "teacher.shards": settings.teacher.folders,
        "replay.enabled=true": settings.replay.enabled,
    }
    for name, is_asked in terms.items():
        require(target.is_energy or not is_asked, f"{name} is for energies, and not for {target}")
    moving = len(split.train) - len(minima(table, split.train, springs))
    if springs.enabled is None:
        has_forces = data.learns_slopes or bool(settings.teacher.folders)
        enabled = target.is_energy and not has_forces and moving < len(split.train)
        springs = replace(springs, enabled=enabled)

    if table.has_slopes and not data.learns_slopes and target.is_energy:
        log.warning("The forces and stress in %s are not learnt: experiment=forces does", data.name)
    if moving and (springs.enabled or settings.springs.enabled is None) and not data.learns_slopes:
        log.warning("%d training rows are not at rest, so no springs take them as minima", moving)
    if settings.data.frames and not table.has_slopes:
        log.warning("%s has no forces or stress: data.forces and data.stress name them", data.name)
    if not np.isfinite(table.labels[split.train]).any():
        log.warning("No training frame of %s has an energy: data.label names it", data.name)
    return replace(settings, springs=springs)


def warn_of_lost_forces(settings: RunSettings, data: DataSet, base: Model) -> None:
    """`settings` are settled. Guessed springs, or energies alone, undo forces that were learnt."""
    keeps = data.learns_slopes or settings.teacher.folders or settings.replay.enabled
    if base.provenance.get("forces") and data.target.is_energy and not keeps:
        log.warning(
            "%s will lose the forces that it has learnt: springs.enabled=false "
            "replay.enabled=true keeps them",
            settings.init_from,
        )
