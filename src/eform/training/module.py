"""The Lightning module: one training step."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from eform.potential.model import OWN_KIND
from eform.potential.target import FORMATION_ENERGY, Target
from eform.storage import check_format
from eform.structure.record import MAX_ATOMIC_NUMBER
from eform.training.batches.stream import Batch
from eform.training.config.settings import RunSettings
from eform.training.eform_network.compiled import CompiledStep
from eform.training.losses.errors import class_term, frame_errors, label_term, repulsion_error
from eform.training.losses.pooling import floored, pooled, typical_slope
from eform.training.optim.optimizer import MuonAdamW
from eform.training.optim.schedule import Schedule
from eform.training.passes import Passes

CHECKPOINT_FORMAT = 1
HISTORY_NAMES = {"forces": "train", "springs": "spring"}  # a source goes by its own name
SHARPNESS_GAIN = 4.0  # lets a short run go all the way from a mean to a maximum


class TrainingModule(LightningModule):
    """The networks take the same batches, each with a loss of its own. `members` are their passes.

    `free_zeros` names the sources whose energy zero is learnt, with the elements that it may move.
    """

    def __init__(
        self,
        networks: Sequence[nn.Module],
        members: Sequence[Passes],
        settings: RunSettings,
        schedule: Schedule,
        bf16: bool = False,
        target: Target = FORMATION_ENERGY,
        free_zeros: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        super().__init__()
        self.network, self.siblings = networks[0], nn.ModuleList(networks[1:])
        self.members, self.passes = members, members[0]
        self.settings, self.schedule, self.bf16, self._target = settings, schedule, bf16, target
        sharpness = nn.Parameter(torch.tensor([target.sharpness / SHARPNESS_GAIN]))
        self.sharpness = sharpness if target.pooling == "learnt" else None
        self.zero_names = list(free_zeros or ())
        is_free = torch.zeros(len(self.zero_names), MAX_ATOMIC_NUMBER + 1)
        for row, elements in enumerate((free_zeros or {}).values()):
            is_free[row, list(elements)] = 1
        self.is_free = nn.Buffer(is_free, persistent=False)
        self.zeros = nn.ParameterList(torch.zeros_like(row) for row in is_free)
        self.compiled: CompiledStep | None = None
        self.trained_on: dict[str, Any] = {}  # the hardware, for the run's record
        self.progress = 0.0
        self.seconds_before = 0.0

    def zero(self, source: str) -> Tensor:
        """What the source's energies have above the networks', in eV by atomic number."""
        if source not in self.zero_names:
            return self.is_free.new_zeros(MAX_ATOMIC_NUMBER + 1)
        row = self.zero_names.index(source)
        zero: Tensor = self.zeros[row] * self.is_free[row]
        return zero

    @property
    def target(self) -> Target:
        """The target, with its pooling as learnt so far."""
        if self.sharpness is None:
            return self._target
        return replace(self._target, sharpness=SHARPNESS_GAIN * self.sharpness.item())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        settings, dtype = self.settings.optimizer, torch.bfloat16 if self.bf16 else torch.float32
        if settings.name == "adamw":
            return torch.optim.AdamW(
                self.parameters(), weight_decay=settings.weight_decay, foreach=True
            )
        native = self.passes.engine == "native" and not self.bf16
        replayed = bool(self.compiled and self.compiled.cuda_graphs)
        return MuonAdamW(
            self, settings.lr, settings.weight_decay, dtype, native, settings.whiten, replayed
        )

    def on_train_start(self) -> None:
        self.schedule.start_clock(self.seconds_before)

    def training_step(self, batch: Batch) -> dict[str, Any]:
        rate = self.settings.optimizer.lr * self.schedule.rate_factor(
            self.global_step, self.progress
        )
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = rate * (
                1 if group.get("muon", True) else self.settings.optimizer.adam_factor
            )
        if self.settings.kind != OWN_KIND:  # a resumed run must draw the same dropout
            torch.manual_seed(hash((self.settings.seed, self.global_step, self.global_rank)))
        if self.progress < self.settings.springs.start:
            batch = {name: part for name, part in batch.items() if name != "springs"}
        loss, errors = (self.compiled or self.forward)(batch)
        return {"loss": loss, "errors": errors, "lr": rate}

    def forward(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and the errors that make it up, as means over the members."""
        each = []
        for passes in self.members:
            with passes.one_step():
                each.append(self._losses(passes, batch))
        losses, errors = zip(*each, strict=True)
        means = {name: torch.stack([one[name] for one in errors]).mean() for name in errors[0]}
        return torch.stack(losses).mean(), means

    def _losses(self, passes: Passes, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        parts, errors = [], {}
        if (graph := batch.get("energies")) is not None:
            sharpness = None if self.sharpness is None else SHARPNESS_GAIN * self.sharpness
            values = pooled(passes.energies(graph), graph, sharpness)
            if self._target.is_class:
                term = class_term(self._target.spread * values, graph)
                parts.append(term.weighted)
            else:
                values = floored(self._target, values, graph.label)
                term = label_term(values, graph, self.settings.loss)
                power = 2 if self.settings.loss.squared else 1
                parts.append(term.weighted / typical_slope(self._target) ** power)
            errors["train_mae"] = term.error
        settings = self.settings
        streams = {"forces": settings.forces, "springs": settings.springs, **settings.frame_sources}
        names = [name for name in (*streams, "walls") if name in batch]
        graphs = [batch[name] for name in names]
        outputs = dict(zip(names, passes.with_forces(graphs) if graphs else (), strict=True))
        for stream, weights in streams.items():
            if (graph := batch.get(stream)) is None:
                continue
            output = outputs[stream]
            if stream in self.zero_names:
                energies = output.energies + self.zero(stream)[graph.numbers]
                output = output._replace(energies=energies)
            prefix = HISTORY_NAMES.get(stream, stream)
            terms = frame_errors(output, graph, getattr(weights, "hot_force", None))
            for name, term in terms.items():
                weight = getattr(weights, f"{name}_weight", 0)
                if weight or name != "relative":
                    parts.append(weight * term.weighted)
                    errors[f"{prefix}_{name}_mae".replace("train_energy", "train")] = term.error
        if (graph := batch.get("walls")) is not None:
            error = repulsion_error(outputs["walls"], graph)
            parts.append(self.settings.walls.weight * error)
            errors["wall_error"] = error.detach()
        return torch.stack(parts).sum(), errors

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["eform"] = {
            "format": CHECKPOINT_FORMAT,
            "seconds": self.schedule.seconds,
            "progress": self.progress,
            "trained_on": self.trained_on,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = checkpoint["eform"]
        check_format(state, CHECKPOINT_FORMAT, "the checkpoint")
        self.seconds_before, self.progress = state["seconds"], state["progress"]
