"""The Lightning module: one training step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from eform.network.eform import Network
from eform.potential.target import FORMATION_ENERGY, Target
from eform.storage import check_format
from eform.training.batches.stream import Batch
from eform.training.config.settings import RunSettings
from eform.training.losses.errors import frame_errors, label_term, wall_error
from eform.training.losses.pooling import pooled, typical_slope
from eform.training.optim.optimizer import MuonAdamW
from eform.training.optim.schedule import Schedule
from eform.training.passes import Passes

CHECKPOINT_FORMAT = 1
# Each stream of frames, which is also its group of settings, and its prefix in the history.
FRAME_STREAMS = {"forces": "train", "springs": "spring", "teacher": "teacher", "replay": "replay"}
SHARPNESS_GAIN = 4.0  # lets a short run go all the way from a mean to a maximum


class FormationEnergy(LightningModule):
    """It learns any target. `siblings` take the same batches, each with a loss of its own."""

    def __init__(
        self,
        network: Network,
        settings: RunSettings,
        schedule: Schedule,
        bf16: bool,
        compiled: bool,
        target: Target = FORMATION_ENERGY,
        siblings: Sequence[Network] = (),
    ) -> None:
        super().__init__()
        self.network, self.settings, self.schedule, self.bf16 = network, settings, schedule, bf16
        self.siblings, self._target = nn.ModuleList(siblings), target
        sharpness = nn.Parameter(torch.tensor([target.sharpness / SHARPNESS_GAIN]))
        self.sharpness = sharpness if target.pooling == "learnt" else None
        self.progress = 0.0
        self.seconds_before = 0.0
        self.members = [Passes(one, settings, bf16, compiled) for one in (network, *siblings)]
        self.passes = self.members[0]

    @property
    def target(self) -> Target:
        """The target, with its pooling as learnt so far."""
        if self.sharpness is None:
            return self._target
        return replace(self._target, sharpness=SHARPNESS_GAIN * self.sharpness.item())

    def configure_optimizers(self) -> MuonAdamW:
        settings, dtype = self.settings.optimizer, torch.bfloat16 if self.bf16 else torch.float32
        native = self.passes.native and not self.bf16
        return MuonAdamW(
            cast(Network, self), settings.lr, settings.weight_decay, dtype, native, settings.whiten
        )

    def on_train_start(self) -> None:
        self.schedule.start_clock(self.seconds_before)

    def training_step(self, batch: Batch) -> dict[str, Any]:
        rate = self.settings.optimizer.lr * self.schedule.rate_factor(
            self.global_step, self.progress
        )
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = rate if group["muon"] else rate * self.settings.optimizer.adam_factor
        if self.progress < self.settings.springs.start:
            batch = {name: part for name, part in batch.items() if name != "springs"}
        if self.settings.trainer.cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        loss, errors = self.losses(batch)
        return {"loss": loss, "errors": errors, "lr": rate}

    def losses(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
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
            term = label_term(values, graph, self.settings.loss)
            parts.append(term.weighted / typical_slope(self._target))
            errors["train_mae"] = term.error
        for stream, prefix in FRAME_STREAMS.items():
            if (graph := batch.get(stream)) is not None:
                weights = getattr(self.settings, stream)
                hot_force = getattr(weights, "hot_force", None)
                for name, term in frame_errors(passes.respond(graph), graph, hot_force).items():
                    parts.append(getattr(weights, f"{name}_weight") * term.weighted)
                    errors[f"{prefix}_{name}_mae".replace("train_energy", "train")] = term.error
        if (graph := batch.get("walls")) is not None:
            error = wall_error(passes.respond(graph), graph)
            parts.append(self.settings.walls.weight * error)
            errors["wall_error"] = error.detach()
        return torch.stack(parts).sum(), errors

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["eform"] = {
            "format": CHECKPOINT_FORMAT,
            "seconds": self.schedule.seconds,
            "progress": self.progress,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = checkpoint["eform"]
        check_format(state, CHECKPOINT_FORMAT, "the checkpoint")
        self.seconds_before, self.progress = state["seconds"], state["progress"]
