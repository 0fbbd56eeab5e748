"""Everything that a run can be told. `conf/` gives the values and explains them.

The command checks each value against its annotation.
"""

# ruff: noqa: RUF009  # `default` gives numbers and text, which are safe to share

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from ase.data import chemical_symbols
from pydantic import (
    Field,
    FiniteFloat,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from eform.data.folds import FOLDS
from eform.data.sources import DataSettings
from eform.defaults import default
from eform.errors import require
from eform.network.eform import NetworkSettings
from eform.potential.model import OWN_KIND
from eform.structure.neighbors import GraphSettings

# The names that a step's batch and the history have for their own parts.
RESERVED_NAMES = {"energies", "forces", "springs", "spring", "walls", "teacher", "replay", "train"}
Share = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True)
class ScheduleSettings:
    length: Annotated[FiniteFloat, Field(gt=0)] = default("schedule.length")
    unit: Literal["steps", "epochs", "minutes"] = default("schedule.unit")
    warmup_steps: NonNegativeInt = default("schedule.warmup_steps")
    power: PositiveFloat = default("schedule.power")


@dataclass(frozen=True)
class OptimizerSettings:
    lr: PositiveFloat = default("optimizer.lr")
    weight_decay: NonNegativeFloat = default("optimizer.weight_decay")
    batch_nodes: Annotated[int, Field(ge=4)] = default("optimizer.batch_nodes")
    full_rate_nodes: PositiveInt = default("optimizer.full_rate_nodes")
    adam_factor: PositiveFloat = default("optimizer.adam_factor")
    whiten: bool = default("optimizer.whiten")
    min_batches: NonNegativeInt = default("optimizer.min_batches")
    name: Literal["muon", "adamw"] = default("optimizer.name")
    batch_crystals: PositiveInt | None = default("optimizer.batch_crystals")


@dataclass(frozen=True)
class LossSettings:
    smooth: NonNegativeFloat = default("loss.smooth")
    forgive: PositiveFloat | None = default("loss.forgive")
    squared: bool = default("loss.squared")


@dataclass(frozen=True)
class TrainerSettings:
    accelerator: Literal["auto", "cpu", "cuda"] = default("trainer.accelerator")
    devices: PositiveInt = default("trainer.devices")
    num_nodes: PositiveInt = default("trainer.num_nodes")
    precision: Literal["auto", "bf16", "fp32"] = default("trainer.precision")
    compile: bool = default("trainer.compile")
    threads: PositiveInt | None = default("trainer.threads")
    workers: NonNegativeInt | None = default("trainer.workers")
    validations: PositiveInt = default("trainer.validations")
    checkpoint_minutes: float = default("trainer.checkpoint_minutes")
    cuda_graphs: bool = default("trainer.cuda_graphs")
    engine: str = default("trainer.engine")


@dataclass(frozen=True)
class SpringSettings:
    """The Morse model around each minimum. `enabled=None` leaves the choice to the run."""

    enabled: bool | None = False
    batch_atoms: PositiveInt = default("springs.batch_atoms")
    max_atoms: PositiveInt = default("springs.max_atoms")
    elemental_share: Share = default("springs.elemental_share")
    stiffness: NonNegativeFloat = default("springs.stiffness")
    floor: NonNegativeFloat = default("springs.floor")
    bulk: NonNegativeFloat = default("springs.bulk")
    rattle: NonNegativeFloat = default("springs.rattle")
    shear: NonNegativeFloat = default("springs.shear")
    strain: NonNegativeFloat = default("springs.strain")
    energy_weight: NonNegativeFloat = default("springs.energy_weight")
    force_weight: NonNegativeFloat = default("springs.force_weight")
    virial_weight: NonNegativeFloat = default("springs.virial_weight")
    max_force: NonNegativeFloat | None = default("springs.max_force")
    start: Share = default("springs.start")

    def __post_init__(self) -> None:
        require(self.max_atoms <= self.batch_atoms, "springs.max_atoms exceeds springs.batch_atoms")


@dataclass(frozen=True)
class RepulsionSettings:
    pairs: NonNegativeInt = default("walls.pairs")
    weight: NonNegativeFloat = default("walls.weight")


@dataclass(frozen=True)
class ForceSettings:
    energy_weight: NonNegativeFloat = default("forces.energy_weight")
    force_weight: NonNegativeFloat = default("forces.force_weight")
    virial_weight: NonNegativeFloat = default("forces.virial_weight")
    relative_weight: NonNegativeFloat = default("forces.relative_weight")
    hot_force: PositiveFloat | None = default("forces.hot_force")


@dataclass(frozen=True)
class TeacherSettings:
    shards: list[str] | str = field(default_factory=list)
    batch_atoms: PositiveInt = default("teacher.batch_atoms")
    held_out: Share = default("teacher.held_out")
    energy_weight: NonNegativeFloat = default("teacher.energy_weight")
    force_weight: NonNegativeFloat = default("teacher.force_weight")
    virial_weight: NonNegativeFloat = default("teacher.virial_weight")
    relative_weight: NonNegativeFloat = default("teacher.relative_weight")
    hot_force: PositiveFloat | None = default("teacher.hot_force")
    repeats: dict[str, NonNegativeFloat] = field(default_factory=dict)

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
    zero: dict[str, FiniteFloat] = field(default_factory=dict)
    batch_atoms: PositiveInt = 128
    held_out: Share = 0.1
    energy_weight: NonNegativeFloat = 0.5
    force_weight: NonNegativeFloat = 0.5
    virial_weight: NonNegativeFloat = 0.15
    relative_weight: NonNegativeFloat = 0.0
    hot_force: PositiveFloat | None = 3.0

    def __post_init__(self) -> None:
        unknown = self.data.keys() - {one.name for one in fields(DataSettings)}
        require(not unknown, f"a source's data has no setting {', '.join(sorted(unknown))}")
        for symbol in self.zero:
            require(symbol in chemical_symbols[1:], f"a source's zero has {symbol}: no element")


@dataclass(frozen=True)
class ReplaySettings:
    enabled: bool | None = default("replay.enabled")
    path: str | None = default("replay.path")
    frames: PositiveInt = default("replay.frames")
    batch_atoms: PositiveInt = default("replay.batch_atoms")
    energy_weight: NonNegativeFloat = default("replay.energy_weight")
    force_weight: NonNegativeFloat = default("replay.force_weight")
    virial_weight: NonNegativeFloat = default("replay.virial_weight")
    relative_weight: NonNegativeFloat = default("replay.relative_weight")
    hot_force: PositiveFloat | None = default("replay.hot_force")
    rattle: NonNegativeFloat = default("replay.rattle")


FrameSettings = TeacherSettings | SourceSettings | ReplaySettings


@dataclass(frozen=True)
class RunSettings:
    run_dir: str
    fold: int | str = default("fold")
    seed: Annotated[int, Field(ge=0, lt=2**32)] = default("seed")
    test: bool = default("test")
    validation_rows: NonNegativeInt = default("validation_rows")
    refit: bool = default("refit")
    init_from: str | None = default("init_from")
    symmetry: NonNegativeFloat = default("symmetry")
    data: DataSettings = field(default_factory=DataSettings)
    graph: GraphSettings = field(default_factory=GraphSettings)
    model: NetworkSettings = field(default_factory=NetworkSettings)
    schedule: ScheduleSettings = field(default_factory=ScheduleSettings)
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    springs: SpringSettings = field(default_factory=SpringSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    members: PositiveInt = default("members")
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
        require(bool(self.init_from) or not self.replay.enabled, "replay needs init_from")
        require(
            self.learn_scale in (None, "mixed", "mp2019", "mp2020"),
            "learn_scale is mp2019, mp2020, or mixed for total energies",
        )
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
