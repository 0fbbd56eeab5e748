"""A run's `config.yaml`.

`kept` lists the keys whose value in the recipes has changed since the run began. Such a key keeps
its stored value, unless the command names it. A step for a change to a recipe adds to that list.
"""

import re
from collections.abc import Iterator

from eform.migrations import Record, Steps

_WEIGHTS = ("energy_weight", "force_weight", "virial_weight", "relative_weight", "hot_force")
# What a run of format 1 did, for each key that was added while that format lasted, or since.
_FORMAT_1: Record = {
    "members": 1,
    "priors": False,
    "learn_scale": None,
    "measure_relaxing": False,
    "data": {"unit": "eV/atom", "task": "mp_e_form", "frames": False, "rules": 1}
    | {"forces_sign": 1, "stress_sign": 1, "stress_order": "ase", "check_labels": True}
    | dict.fromkeys(("energy_unit", "forces_unit", "stress_unit", "pressure"))
    | dict.fromkeys(("scale", "per_cell", "pooling", "forces", "stress", "virial", "group")),
    "model": {"cell_mean": True},
    "schedule": {"power": 1.0},
    "optimizer": {"adam_factor": 1.0, "whiten": False, "min_batches": 0},
    "loss": {"smooth": 0.0, "forgive": None},
    "springs": {"max_force": None, "start": 0.0},
    "trainer": {"cuda_graphs": False, "engine": "auto"},
    "forces": dict(zip(_WEIGHTS, (2.0, 1.0, 0.3, 0.0, 3.0), strict=True)),
    "teacher": {"shards": [], "batch_atoms": 256, "held_out": 0.02, "repeats": {}}
    | dict(zip(_WEIGHTS, (0.3, 0.3, 0.1, 0.0, 1.0), strict=True)),
    "replay": {"enabled": False, "path": None, "frames": 2000, "rattle": 0.08, "batch_atoms": 64}
    | dict(zip(_WEIGHTS, (0.5, 0.25, 0.1, 0.0, 1.0), strict=True)),
    "walls": {"pairs": 0, "weight": 0.05},
    "sources": {},
    "teacher_sha256": None,
    "sources_sha256": None,
}
_DEFAULT_RECIPE = ("priors", "model", "schedule", "optimizer", "loss", "springs")
_UNIVERSAL_RECIPE = ("seed", "learn_scale", "measure_relaxing", "schedule", "optimizer", "loss")
_PROPERTY_NAMES = re.compile(
    r"gap|modul|vrh|^(log\d*_?)?(bulk|shear)$|poisson|hardness|dielectric|refractive|phonon|"
    r"phdos|frequenc|conductiv|capacity|seebeck|temperature|density|volume|magmom|magneti[sz]ation",
    re.I,
)


def _name_every_setting(old: Record) -> Record:
    new = dict(old)
    for key, value in _FORMAT_1.items():
        new[key] = value | old.get(key, {}) if isinstance(value, dict) else old.get(key, value)
    kept, data = ["data.rules", "replay"], new["data"]
    if "members" not in old:
        # Any label was taken for an energy, and a table's `e_form` was read whatever the label.
        kept += ["springs.max_force", "data.label", "data.scale"]
        if str(data["path"]).lower().endswith((".parquet", ".json", ".json.gz")):
            data["label"] = "e_form"
        elif _PROPERTY_NAMES.search(data["label"] or ""):
            data["scale"] = "own"
    if "loss" not in old:  # there was no `experiment=default` yet
        kept += _DEFAULT_RECIPE
    if (new["optimizer"]["batch_nodes"], new["optimizer"]["full_rate_nodes"]) == (1024, 8):
        kept.append("optimizer.batch_nodes")  # of `experiment=cpu`
    if new["teacher_sha256"]:  # `experiment=universal` was one of four stages
        kept += [*_UNIVERSAL_RECIPE, "teacher", "walls", "trainer.validations"]
        kept += ["init_from", "graph", "model"]  # it began from `matbench`, with that one's shape
    return new | {"kept": sorted(set(_dotted(new, kept)) - {"teacher.shards", "replay.enabled"})}


def _dotted(config: Record, keys: list[str]) -> Iterator[str]:
    for key in keys:
        group = config.get(key)
        yield from (f"{key}.{name}" for name in group) if isinstance(group, dict) else [key]


def _name_the_network(old: Record) -> Record:
    """Format 2 had one network and one optimiser, and the same default recipe for every task."""
    new = old | {
        "network": {"_target_": "eform"},
        "network_sha256": None,
        "optimizer": {"name": "muon", "batch_crystals": None} | old["optimizer"],
        "loss": {"squared": False} | old["loss"],
    }
    if old["data"]["task"].endswith("mp_e_form"):
        return new
    kept = [*_DEFAULT_RECIPE, "members", "refit", "validation_rows", "graph", "data.unit"]
    kept += [f"trainer.{name}" for name in ("validations", "compile", "precision")]
    return new | {"kept": sorted({*old["kept"], *_dotted(new, kept)})}


STEPS: Steps = {1: _name_every_setting, 2: _name_the_network}
