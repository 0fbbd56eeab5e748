"""The one place where a run's settings are resolved.

The command and its recipe give every value, except three kinds: those that a stored run keeps from
an earlier recipe, those that the starting model fixes, and those that are left to the data.
"""

import logging
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from eform.data.folds import Split, split_rows
from eform.data.matbench import DEFAULT_TASK, TASKS, find_task
from eform.data.sources import DataSet, open_data
from eform.data.table import content_digest
from eform.errors import InputError, require
from eform.jobs.resume import changes
from eform.labelling.shards import is_shard_folder
from eform.network.kinds import OWN
from eform.potential.file import find_model, load_model
from eform.potential.model import OWN_KIND, Model
from eform.potential.named import file_hash, is_name
from eform.potential.scales import CONVERTIBLE, SCALES
from eform.training.batches.morse import minima
from eform.training.batches.sources import (
    check_repeats,
    open_files,
    shard_folders,
    shards_digest,
    source_settings,
)
from eform.training.calibration.leaks import refuse_twin_task, with_unseen_validation
from eform.training.config.settings import RunSettings
from eform.training.other_network import new_network, own_code, without_own_settings
from eform.training.run.checks import are_relaxed, check_labels
from eform.training.run.folder import RunFolder, fixed_settings, flatten

log = logging.getLogger(__name__)
Settings = TypeVar("Settings")
LEFT_TO_THE_DATA = ("springs.enabled", "replay.enabled")
FIXED_BY_THE_BASE = ("graph.", "model.", "members", "priors")


@dataclass(frozen=True)
class Plan:
    """What a fold trains with. `files` are its sources that are no shards.

    `config` is what its folder stores, and `start` is the file of `base`. `code` is that of a
    user's own network.
    """

    settings: RunSettings
    config: dict[str, Any]
    folder: RunFolder
    data: DataSet
    split: Split
    files: dict[str, DataSet]
    base: Model | None
    start: Path | None
    code: str | None = None


def plan_run(settings: RunSettings, asked: Collection[str] | None = None) -> Plan:
    """`asked` are the keys that the command names; None means those that have no default value."""
    if asked is None:
        asked = changes(flatten(asdict(RunSettings(""))), flatten(asdict(settings)))
    named = {name: source for name, source in settings.sources.items() if source.path}
    settings = replace(settings, sources=named)
    folder = RunFolder.of_fold(settings.run_dir, settings.fold)
    stored = folder.stored_config()
    earlier = stored or _other_fold(settings, folder, asked)
    if earlier:
        settings = _with_values(settings, _kept_values(earlier, asked))
    start = _starting_file(settings.init_from, folder) if settings.init_from else None
    base = _base(start, settings) if start else None
    if base and base.other_kinds:
        given = {key: value for key, value in settings.network.items() if f"network.{key}" in asked}
        network = {"_target_": base.network.kind, **base.network.settings}
        require(
            all(key == "_target_" or network.get(key) == given[key] for key in given),
            "init_from fixes the network's arguments: leave them out",
        )
        network["_target_"] = given.get("_target_", base.network.kind)
        members = max(settings.members, len(base.networks))
        settings = replace(settings, network=network, members=members)
    elif base:
        network = base.network.settings
        local = replace(network, cell_mean=network.cell_mean and settings.model.cell_mean)
        members = max(settings.members, len(base.networks))
        settings = replace(settings, graph=base.graph, model=local, priors=False, members=members)
    code, code_digest = None, None
    if settings.kind != OWN_KIND:
        settings = without_own_settings(settings, asked)
        new_network(settings)  # a wrong name or cutoff is found before the data is read
        code, code_digest = own_code(settings.kind)
    elif settings.optimizer.batch_crystals:
        raise InputError("eform's network takes optimizer.batch_nodes, and not batch_crystals")

    data = _open(settings)
    if base and settings.fold != "all":
        refuse_twin_task(base, data)
    split = _split(settings, data, base)
    files = open_files(settings)
    if stored:
        now, then = flatten(asdict(settings)), flatten(stored)
        decided = {key: then[key] for key in LEFT_TO_THE_DATA if now[key] is None}
        settings = _with_values(settings, decided)
    else:
        check_repeats(settings.teacher.folders, asked)
        check_labels(data, split.train, settings.data, base)
        for name, file in files.items():
            _check_source(name, file, settings, base)
    settings = _with_values(settings, _terms(settings, data, split, base))
    _check_target(settings, data, base)

    digests = {name: shards_digest(folders) for name, folders in shard_folders(settings).items()}
    digests |= {name: one.digest for name, one in files.items()}
    config: dict[str, Any] = asdict(settings) | {
        "kept": earlier["kept"] if earlier else [],
        "teacher_sha256": digests.pop("teacher", None),
        "sources_sha256": content_digest(sorted(digests.items())) if digests else None,
        "network_sha256": code_digest,
        "data_sha256": data.digest,
        "init_from_sha256": file_hash(start) if start else None,
    }
    return Plan(settings, config, folder, data, split, files, base, start, code)


def _base(start: Path, settings: RunSettings) -> Model:
    base = load_model(start, None if settings.kind == OWN_KIND else settings.kind)
    kind = base.network.kind
    require(
        settings.kind in (OWN_KIND, kind) or kind not in OWN,
        f"init_from holds the network {kind}, and not {settings.kind}: leave one of them out",
    )
    return base


def _with_values(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """A copy of nested settings, with these dotted keys changed all at once."""
    changed = {key: value for key, value in values.items() if "." not in key}
    for group in {key.partition(".")[0] for key in values if "." in key}:
        prefix = f"{group}."
        inner = {key.removeprefix(prefix): values[key] for key in values if key.startswith(prefix)}
        changed[group] = _with_values(getattr(settings, group), inner)
    return replace(settings, **changed)  # type: ignore[type-var]


def _kept_values(stored: Mapping[str, Any], asked: Collection[str]) -> dict[str, Any]:
    values = flatten(stored)
    return {key: values[key] for key in stored["kept"] if key not in asked}


def _folds(folder: RunFolder) -> list[tuple[RunFolder, dict[str, Any]]]:
    """The folds of this `run_dir` that hold work, with their configs; its own comes first."""
    folds = [folder, *map(RunFolder, sorted(folder.path.parent.glob("fold_*")))]
    return [(one, one.read_config()) for one in folds if one.holds_work and one.config.exists()]


def _other_fold(
    settings: RunSettings, folder: RunFolder, asked: Collection[str]
) -> dict[str, Any] | None:
    """The config of a fold that this same command began: a new fold keeps what that one keeps."""
    varies = ("fold", "seed", *LEFT_TO_THE_DATA, *(FIXED_BY_THE_BASE if settings.init_from else ()))
    for _, config in _folds(folder):
        wanted = fixed_settings(asdict(_with_values(settings, _kept_values(config, asked))))
        if all(key.startswith(varies) for key in changes(flatten(config), wanted)):
            return config
    return None


def _starting_file(init_from: str, folder: RunFolder) -> Path:
    """A run goes on with its own copy. Under a name, all folds start from the same file."""
    for fold, config in _folds(folder):
        digest, is_same = config["init_from_sha256"], config["init_from"] == init_from
        if digest and (fold is folder or is_name(init_from)):
            if is_same and fold.start.exists() and file_hash(fold.start) == digest:
                return fold.start
            return find_model(init_from, digest)
    return find_model(init_from)


def _open(settings: RunSettings) -> DataSet:
    path = settings.data.path
    if path and is_shard_folder(Path(path).expanduser()):
        raise InputError(
            f"{path} holds a teacher's shards, which need their parents: name those with "
            f"data.path, and add teacher.shards={path}"
        )
    data = open_data(settings.data)
    for task in TASKS.values() if settings.data.rules > 1 and data.task else ():
        require(
            task.name in (data.task, DEFAULT_TASK)
            or not data.table.ids[0].startswith(task.id_prefix),
            f"the ids of {data.name} are those of {task.name}: set data.task={task.name}",
        )
    if settings.data.rules == 1 or not (data.is_class or find_task(settings.data.task).is_class):
        return data
    labels = np.unique(data.table.labels).tolist()
    require(
        labels == [0, 1], f"a class needs both true and false labels in {data.name}, and no other"
    )
    return replace(data, target=replace(data.target, is_class=True))


def _split(settings: RunSettings, data: DataSet, base: Model | None) -> Split:
    held_out, groups = 0 if settings.refit else settings.validation_rows, data.table.groups
    hint = "" if groups is None else "; a group is never split, unless data.group=none"
    try:
        split = split_rows(data.table.test_fold, settings.fold, held_out, groups)
    except InputError as error:
        raise InputError(f"{error}: use fold=all{hint}") from None
    if hint and held_out and not len(split.validation):
        log.info("There are too few groups of frames to hold one out for validation%s", hint)
    if base and len(split.validation):
        split = with_unseen_validation(split, base, data, draw_again=settings.data.rules > 1)
        if not len(split.validation):
            log.info("No rows are held out for validation: init_from has learnt nearly all")
    if not settings.test:
        return replace(split, test=split.test[:0])
    if not len(split.test) and settings.fold != "all":
        raise InputError(
            f"fold {settings.fold} has no test rows: use fold=all, or test=false{hint}"
        )
    return split


def _check_source(name: str, file: DataSet, settings: RunSettings, base: Model | None) -> None:
    read_with = source_settings(settings.sources[name])
    assert read_with
    try:
        check_labels(file, np.arange(len(file.table)), read_with, base)
    except InputError as error:
        cause = re.sub(r"\bdata\.(?=\w+=)", f"+sources.{name}.data.", str(error))
        raise InputError(f"sources.{name}: {cause}") from error


def _terms(
    settings: RunSettings, data: DataSet, split: Split, base: Model | None
) -> dict[str, bool]:
    """Where forces come from if no label has them: the starting model, or else a Morse model."""
    morse, replay = settings.springs.enabled, settings.replay.enabled
    has_forces = data.learns_forces or settings.teacher.folders or settings.sources
    needs_forces = data.target.is_energy and not has_forces
    base_has_forces = base is not None and bool(base.provenance.get("forces"))
    if replay is None:
        replay = needs_forces and base_has_forces and not morse
    if morse is None:
        morse = needs_forces and not (replay and base_has_forces)
        morse = morse and are_relaxed(data, minima(data.table, split.train, settings.springs), base)
    return {"springs.enabled": morse, "replay.enabled": replay}


def _check_target(settings: RunSettings, data: DataSet, base: Model | None) -> None:
    target = data.target
    for_energies = {
        "springs.enabled=true": settings.springs.enabled,
        "teacher.shards": settings.teacher.folders,
        "replay.enabled=true": settings.replay.enabled,
        "sources": settings.sources,
        "walls.pairs": settings.walls.pairs,
        "learn_scale": settings.learn_scale,
    }
    for name, is_asked in for_energies.items():
        require(target.is_energy or not is_asked, f"{name} is for energies, and not for {target}")
    if base and settings.replay.enabled:
        base.target.require_energy("replay.enabled=true")
    require(
        not settings.learn_scale or target.scale in CONVERTIBLE,
        f"the energies of {data.name} are on an unstated scale, so they cannot be learnt as "
        f"{settings.learn_scale}: set data.scale ({', '.join(SCALES)}), or learn_scale=null",
    )
