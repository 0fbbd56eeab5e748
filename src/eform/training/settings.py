"""Everything that a run can be told. `conf/` gives the values and explains them."""

from dataclasses import dataclass, field

from eform.crystal.neighbors import GraphSettings
from eform.data.folds import FOLDS
from eform.data.sources import DataSettings
from eform.errors import require
from eform.labelling.springs import SpringSettings
from eform.model.network import NetworkSettings


@dataclass(frozen=True)
class ScheduleSettings:
    length: float = 100
    unit: str = "epochs"
    warmup_steps: int = 50

    def __post_init__(self) -> None:
        units = ("steps", "epochs", "minutes")
        require(self.unit in units, "schedule.unit must be steps, epochs or minutes")
        require(0 < self.length < float("inf"), "schedule.length must be positive")
        require(self.warmup_steps >= 0, "schedule.warmup_steps must not be negative")


@dataclass(frozen=True)
class OptimizerSettings:
    lr: float = 2e-3
    weight_decay: float = 0.1
    batch_nodes: int = 1024
    full_rate_nodes: int = 1000

    def __post_init__(self) -> None:
        require(self.lr > 0, "optimizer.lr must be positive")
        require(self.weight_decay >= 0, "optimizer.weight_decay must not be negative")
        require(self.batch_nodes >= 4, "optimizer.batch_nodes must be at least 4")
        require(self.full_rate_nodes >= 1, "optimizer.full_rate_nodes must be positive")


@dataclass(frozen=True)
class TrainerSettings:
    accelerator: str = "auto"
    devices: int = 1
    num_nodes: int = 1
    precision: str = "auto"
    compile: bool = True
    threads: int | None = None
    workers: int | None = None
    validations: int = 10
    checkpoint_minutes: float = 2.0
    cuda_graphs: bool = False
    engine: str = "auto"

    def __post_init__(self) -> None:
        accelerators, precisions = ("auto", "cpu", "cuda"), ("auto", "bf16", "fp32")
        require(self.accelerator in accelerators, "trainer.accelerator must be auto, cpu or cuda")
        require(self.precision in precisions, "trainer.precision must be auto, bf16 or fp32")
        for name in ("devices", "num_nodes", "threads", "validations"):
            value = getattr(self, name)
            require(value is None or value >= 1, f"trainer.{name} must be positive")
        require((self.workers or 0) >= 0, "trainer.workers must not be negative")


@dataclass(frozen=True)
class RunSettings:
    run_dir: str
    fold: int | str = 0
    seed: int = 0
    test: bool = True
    validation_rows: int = 3000
    refit: bool = False
    init_from: str | None = None
    symmetry: float = 0.01
    data: DataSettings = field(default_factory=DataSettings)
    graph: GraphSettings = field(default_factory=GraphSettings)
    model: NetworkSettings = field(default_factory=NetworkSettings)
    schedule: ScheduleSettings = field(default_factory=ScheduleSettings)
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    springs: SpringSettings = field(default_factory=SpringSettings)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)

    def __post_init__(self) -> None:
        is_fold = type(self.fold) is int and self.fold in range(FOLDS)
        require(is_fold or self.fold == "all", f"fold must be 0 to 4, or all, not {self.fold}")
        require(0 <= self.seed < 2**32, "seed must be from 0 to 2³² − 1")
        require(self.validation_rows >= 0, "validation_rows must not be negative")
        require(self.symmetry >= 0, "symmetry must not be negative")
