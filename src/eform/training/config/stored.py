"""Stored work goes on with the model and the settings that it began with."""

from dataclasses import asdict, replace
from pathlib import Path

from eform.data.settings import PROPERTY_NAMES, DataSettings
from eform.errors import InputError
from eform.potential.file import find_model
from eform.potential.named import is_name
from eform.training.config.settings import RunSettings
from eform.training.run.folder import FREE_KEYS, RunFolder, flatten


def base_path(init_from: str, folder: RunFolder) -> Path:
    """The file of `init_from`. Under a name, all folds of one `run_dir` start from the same."""
    if not is_name(init_from):
        return find_model(init_from)
    folds = [folder, *map(RunFolder, sorted(folder.path.parent.glob("fold_*")))]
    hashes = (fold.stored_value("init_from_sha256") for fold in folds)
    return find_model(init_from, next(filter(None, hashes), None))


def predates_forces(folder: RunFolder) -> bool:
    """Whether the folder's work began before forces and properties could be learnt."""
    return folder.stored_value("format") is not None and folder.stored_value("members") is None


def as_begun(settings: RunSettings, folder: RunFolder) -> RunSettings:
    """`settings` with each key that the stored run lacks set to what that run did."""
    if not predates_forces(folder):
        return settings
    stored, usual = flatten(folder.read_config()), flatten(asdict(RunSettings("")))
    for key, value in flatten(asdict(settings)).items():
        is_free = key in FREE_KEYS - {"teacher.shards"} or key.startswith("trainer.")
        if key not in stored and not is_free and value != usual[key]:
            raise InputError(
                f"{folder.path} holds a run with another config ({key} was {usual[key]}, now "
                f"{value}): choose another run_dir, or delete that folder"
            )
    springs = replace(settings.springs, max_force=None)
    if springs.enabled is None:
        springs = replace(springs, enabled=True)
    return replace(settings, springs=springs)


def data_as_begun(data: DataSettings, folder: RunFolder) -> DataSettings:
    """Such a run took any label for an energy, and read a table's `e_form` whatever the label."""
    if not predates_forces(folder) or data.source != "file":
        return data
    is_table = str(data.path).lower().endswith((".parquet", ".json", ".json.gz"))
    if is_table:
        return replace(data, label="e_form")
    return replace(data, scale="own") if PROPERTY_NAMES.search(data.label or "") else data
