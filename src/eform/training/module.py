"""The Lightning module: one training step."""

from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from eform.model.network import Network
from eform.storage import check_format
from eform.training.batches import Batch
from eform.training.losses import energy_error, spring_errors
from eform.training.optimizer import MuonAdamW
from eform.training.passes import Passes
from eform.training.schedule import Schedule
from eform.training.settings import RunSettings

CHECKPOINT_FORMAT = 1


class FormationEnergy(LightningModule):
    def __init__(
        self,
        network: Network,
        settings: RunSettings,
        schedule: Schedule,
        bf16: bool,
        compiled: bool,
    ) -> None:
        super().__init__()
        self.network, self.settings, self.schedule, self.bf16 = network, settings, schedule, bf16
        self.progress = 0.0
        self.seconds_before = 0.0
        self.passes = Passes(network, settings, bf16, compiled)

    def configure_optimizers(self) -> MuonAdamW:
        settings, dtype = self.settings.optimizer, torch.bfloat16 if self.bf16 else torch.float32
        return MuonAdamW(self.network, settings.lr, settings.weight_decay, dtype)

    def on_train_start(self) -> None:
        self.schedule.start_clock(self.seconds_before)

    def training_step(self, batch: Batch) -> dict[str, Any]:
        rate = self.settings.optimizer.lr * self.schedule.rate_factor(
            self.global_step, self.progress
        )
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = rate
        if self.settings.trainer.cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        loss, errors = self.losses(batch)
        return {"loss": loss, "errors": errors, "lr": rate}

    def losses(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and the errors that make it up."""
        graph = batch["energies"]
        loss = energy_error(self.passes.energies(graph), graph)
        errors = {"train_mae": loss.detach()}
        if "springs" in batch:
            response = self.passes.respond(batch["springs"])
            for name, error in spring_errors(response, batch["springs"]).items():
                loss = loss + getattr(self.settings.springs, f"{name}_weight") * error
                errors[f"spring_{name}_mae"] = error.detach()
        return loss, errors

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
