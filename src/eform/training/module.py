"""The Lightning module: one training step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from eform.crystal.graph import CrystalGraph
from eform.model.forces import Response, respond
from eform.model.network import Network, network_inputs
from eform.storage import check_format
from eform.training.batches import Batch
from eform.training.compiled import CompiledResponse
from eform.training.fused.kernel import can_fuse
from eform.training.fused.network import fused_energies
from eform.training.losses import energy_error, spring_errors
from eform.training.optimizer import MuonAdamW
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
        self.atomic_energies: Callable[..., Tensor] = network.forward
        self.fused = bf16 and compiled and can_fuse(network.settings, settings.graph.neighbors)
        self.respond: Callable[[CrystalGraph], Response] = partial(
            respond, network, create_graph=True
        )
        if compiled:
            torch.compiler.reset()  # earlier runs in this process count towards a recompile limit
            mode = "reduce-overhead" if settings.trainer.cuda_graphs else None
            self.atomic_energies = torch.compile(network.forward, dynamic=False, mode=mode)
            self.respond = CompiledResponse(network, bf16=bf16, mode=mode)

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
        loss = energy_error(self._energies(graph), graph)
        errors = {"train_mae": loss.detach()}
        if "springs" in batch:
            response = self.respond(batch["springs"])
            for name, error in spring_errors(response, batch["springs"]).items():
                loss = loss + getattr(self.settings.springs, f"{name}_weight") * error
                errors[f"spring_{name}_mae"] = error.detach()
        return loss, errors

    def _energies(self, graph: CrystalGraph) -> Tensor:
        if self.fused and self.device.type == "cpu":
            return fused_energies(self.network, graph)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            return self.atomic_energies(*network_inputs(graph), len(graph.nodes))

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
