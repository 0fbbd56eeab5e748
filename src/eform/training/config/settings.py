"""Everything that a run can be told. `conf/` gives the values and explains them."""

import math
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ase.data import chemical_symbols

from eform.data.folds import FOLDS
from eform.data.sources import DataSettings
from eform.defaults import default
from eform.errors import require
from eform.network.eform import NetworkSettings
from eform.potential.model import OWN_KIND
from eform.potential.scales import SCALES
from eform.structure.neighbors import GraphSettings

# The names that a step's batch and the history have for their own parts.
RESERVED_NAMES = {"energies", "forces", "springs", "spring", "walls", "teacher", "replay", "train"}


@dataclass(frozen=True)
class ScheduleSettings:
    length: float = default("schedule.length")
    unit: str = default("schedule.unit")
    warmup_steps: int = default("schedule.warmup_steps")
    power: float = default("schedule.power")

    def __post_init__(self) -> None:
        units = ("steps", "epochs", "minutes")
        require(self.unit in units, "schedule.unit must be steps, epochs or minutes")
        require(0 < self.length < float("inf"), "schedule.length must be positive")
        require(self.warmup_steps >= 0, "schedule.warmup_steps must not be negative")
        require(self.power > 0, "schedule.power must be positive")


@dataclass(frozen=True)
class OptimizerSettings:
    lr: float = default("optimizer.lr")
    weight_decay: float = default("optimizer.weight_decay")
    batch_nodes: int = default("optimizer.batch_nodes")
    full_rate_nodes: int = default("optimizer.full_rate_nodes")
    adam_factor: float = default("optimizer.adam_factor")
    whiten: bool = default("optimizer.whiten")
    min_batches: int = default("optimizer.min_batches")
    name: str = default("optimizer.name")
    batch_crystals: int | None = default("optimizer.batch_crystals")

    def __post_init__(self) -> None:
        require(self.name in ("muon", "adamw"), "optimizer.name must be muon or adamw")
        is_positive = self.batch_crystals is None or self.batch_crystals >= 1
        require(is_positive, "optimizer.batch_crystals must be positive")
        require(self.lr > 0, "optimizer.lr must be positive")
        require(self.weight_decay >= 0, "optimizer.weight_decay must not be negative")
        require(self.batch_nodes >= 4, "optimizer.batch_nodes must be at least 4")
        require(self.full_rate_nodes >= 1, "optimizer.full_rate_nodes must be positive")
        require(self.adam_factor > 0, "optimizer.adam_factor must be positive")
        require(self.min_batches >= 0, "optimizer.min_batches must not be negative")


@dataclass(frozen=True)
class LossSettings:
    smooth: float = default("loss.smooth")
    forgive: float | None = default("loss.forgive")
    squared: bool = default("loss.squared")

    def __post_init__(self) -> None:
        require(self.smooth >= 0, "loss.smooth must not be negative")
        require(self.forgive is None or self.forgive > 0, "loss.forgive must be positive")


@dataclass(frozen=True)
class TrainerSettings:
    accelerator: str = default("trainer.accelerator")
    devices: int = default("trainer.devices")
    num_nodes: int = default("trainer.num_nodes")
    precision: str = default("trainer.precision")
    compile: bool = default("trainer.compile")
    threads: int | None = default("trainer.threads")
    workers: int | None = default("trainer.workers")
    validations: int = default("trainer.validations")
    checkpoint_minutes: float = default("trainer.checkpoint_minutes")
    cuda_graphs: bool = default("trainer.cuda_graphs")
    engine: str = default("trainer.engine")

    def __post_init__(self) -> None:
        accelerators, precisions = ("auto", "cpu", "cuda"), ("auto", "bf16", "fp32")
        require(self.accelerator in accelerators, "trainer.accelerator must be auto, cpu or cuda")
        require(self.precision in precisions, "trainer.precision must be auto, bf16 or fp32")
        for name in ("devices", "num_nodes", "threads", "validations"):
            value = getattr(self, name)
            require(value is None or value >= 1, f"trainer.{name} must be positive")
        require((self.workers or 0) >= 0, "trainer.workers must not be negative")


@dataclass(frozen=True)
class SpringSettings:
    """The Morse model around each minimum. `enabled=None` leaves the choice to the run."""

    enabled: bool | None = False
    batch_atoms: int = default("springs.batch_atoms")
    max_atoms: int = default("springs.max_atoms")
    elemental_share: float = default("springs.elemental_share")
    stiffness: float = default("springs.stiffness")
    floor: float = default("springs.floor")
    bulk: float = default("springs.bulk")
    rattle: float = default("springs.rattle")
    shear: float = default("springs.shear")
    strain: float = default("springs.strain")
    energy_weight: float = default("springs.energy_weight")
    force_weight: float = default("springs.force_weight")
    virial_weight: float = default("springs.virial_weight")
    max_force: float | None = default("springs.max_force")
    start: float = default("springs.start")

    def __post_init__(self) -> None:
        require(
            1 <= self.max_atoms <= self.batch_atoms,
            "springs.max_atoms must lie between 1 and springs.batch_atoms",
        )
        require(0 <= self.elemental_share < 1, "springs.elemental_share must be from 0 to below 1")
        require(0 <= self.start < 1, "springs.start must be from 0 to below 1")
        values = [value for value in vars(self).values() if value is not None]
        require(min(values) >= 0, "no setting in springs may be negative")


@dataclass(frozen=True)
class RepulsionSettings:
    pairs: int = default("walls.pairs")
    weight: float = default("walls.weight")

    def __post_init__(self) -> None:
        require(min(self.pairs, self.weight) >= 0, "no setting in walls may be negative")


@dataclass(frozen=True)
class ForceSettings:
    energy_weight: float = default("forces.energy_weight")
    force_weight: float = default("forces.force_weight")
    virial_weight: float = default("forces.virial_weight")
    relative_weight: float = default("forces.relative_weight")
    hot_force: float | None = default("forces.hot_force")

    def __post_init__(self) -> None:
        _check_terms(self, "forces")


@dataclass(frozen=True)
class TeacherSettings:
    shards: list[str] | str = field(default_factory=list)
    batch_atoms: int = default("teacher.batch_atoms")
    held_out: float = default("teacher.held_out")
    energy_weight: float = default("teacher.energy_weight")
    force_weight: float = default("teacher.force_weight")
    virial_weight: float = default("teacher.virial_weight")
    relative_weight: float = default("teacher.relative_weight")
    hot_force: float | None = default("teacher.hot_force")
    repeats: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_terms(self, "teacher")
        require(self.batch_atoms >= 1, "teacher.batch_atoms must be positive")
        require(min(self.repeats.values(), default=0) >= 0, "teacher.repeats must not be negative")
        require(0 <= self.held_out < 1, "teacher.held_out must be from 0 to below 1")

    @property
    def folders(self) -> list[Path]:
        names = [self.shards] if isinstance(self.shards, str) else self.shards
        return [Path(name).expanduser() for name in names]


@dataclass(frozen=True)
class SourceSettings:
    """Frames beside the data set. `data` takes the keys of `data`, to say how a file is read.

    `zero` has the elements whose constant is known, in eV above the data set's, and is not learnt.
    """

    path: str | None = None
    data: dict[str, str | float | bool | None] = field(default_factory=dict)
    zero: dict[str, float] = field(default_factory=dict)
    batch_atoms: int = 128
    held_out: float = 0.1
    energy_weight: float = 0.5
    force_weight: float = 0.5
    virial_weight: float = 0.15
    relative_weight: float = 0.0
    hot_force: float | None = 3.0

    def __post_init__(self) -> None:
        _check_terms(self, "a source")
        require(self.batch_atoms >= 1, "a source's batch_atoms must be positive")
        require(0 <= self.held_out < 1, "a source's held_out must be from 0 to below 1")
        unknown = self.data.keys() - {one.name for one in fields(DataSettings)}
        require(not unknown, f"a source's data has no setting {', '.join(sorted(unknown))}")
        for symbol, energy in self.zero.items():
            require(symbol in chemical_symbols[1:], f"a source's zero has {symbol}: no element")
            require(math.isfinite(energy), f"a source's zero of {symbol} must be a number of eV")


@dataclass(frozen=True)
class ReplaySettings:
    enabled: bool | None = default("replay.enabled")
    path: str | None = default("replay.path")
    frames: int = default("replay.frames")
    batch_atoms: int = default("replay.batch_atoms")
    energy_weight: float = default("replay.energy_weight")
    force_weight: float = default("replay.force_weight")
    virial_weight: float = default("replay.virial_weight")
    relative_weight: float = default("replay.relative_weight")
    hot_force: float | None = default("replay.hot_force")
    rattle: float = default("replay.rattle")

    def __post_init__(self) -> None:
        _check_terms(self, "replay")
        require(min(self.frames, self.batch_atoms) >= 1, "replay's sizes must be positive")


FrameSettings = TeacherSettings | SourceSettings | ReplaySettings


def _check_terms(terms: ForceSettings | FrameSettings, name: str) -> None:
    weights = [value for key, value in vars(terms).items() if key.endswith("_weight")]
    require(min(weights) >= 0, f"no weight in {name} may be negative")
    require(terms.hot_force is None or terms.hot_force > 0, f"hot_force in {name} must be positive")


@dataclass(frozen=True)
class RunSettings:
    run_dir: str
    fold: int | str = default("fold")
    seed: int = default("seed")
    test: bool = default("test")
    validation_rows: int = default("validation_rows")
    refit: bool = default("refit")
    init_from: str | None = default("init_from")
    symmetry: float = default("symmetry")
    data: DataSettings = field(default_factory=DataSettings)
    graph: GraphSettings = field(default_factory=GraphSettings)
    model: NetworkSettings = field(default_factory=NetworkSettings)
    schedule: ScheduleSettings = field(default_factory=ScheduleSettings)
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    springs: SpringSettings = field(default_factory=SpringSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    members: int = default("members")
    priors: bool = default("priors")
    forces: ForceSettings = field(default_factory=ForceSettings)
    teacher: TeacherSettings = field(default_factory=TeacherSettings)
    replay: ReplaySettings = field(default_factory=ReplaySettings)
    walls: RepulsionSettings = field(default_factory=RepulsionSettings)
    loss: LossSettings = field(default_factory=LossSettings)
    sources: dict[str, SourceSettings] = field(default_factory=dict)
    learn_scale: str | None = default("learn_scale")
    measure_relaxing: bool = default("measure_relaxing")
    network: dict[str, Any] = field(default_factory=lambda: {"_target_": OWN_KIND})

    def __post_init__(self) -> None:
        require(isinstance(self.network.get("_target_"), str), "network._target_ must name a class")
        require(
            self.kind != OWN_KIND or len(self.network) == 1,
            "the settings of eform's network are model.* and graph.*, and not network.*",
        )
        is_fold = type(self.fold) is int and self.fold in range(FOLDS)
        require(is_fold or self.fold == "all", f"fold must be 0 to 4, or all, not {self.fold}")
        require(0 <= self.seed < 2**32, "seed must be from 0 to 2³² − 1")
        require(self.validation_rows >= 0, "validation_rows must not be negative")
        require(self.symmetry >= 0, "symmetry must not be negative")
        require(self.members >= 1, "members must be positive")
        require(bool(self.init_from) or not self.replay.enabled, "replay needs init_from")
        require(self.learn_scale in (None, *SCALES), f"learn_scale is one of {', '.join(SCALES)}")
        for name in self.sources:
            is_free = name.isidentifier() and name not in RESERVED_NAMES
            require(is_free, f"a source cannot be named {name}: choose another word")

    @property
    def kind(self) -> str:
        return str(self.network["_target_"])

    @property
    def frame_sources(self) -> dict[str, FrameSettings]:
        """Each set of frames that adds a batch to every step. The order seeds their shuffling."""
        found: dict[str, FrameSettings] = {"teacher": self.teacher} if self.teacher.folders else {}
        if self.replay.enabled:
            found["replay"] = self.replay
        return found | dict(sorted(self.sources.items()))
