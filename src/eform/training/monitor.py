"""What happens between steps: the clock, validation, logs, the progress bar and checkpoints."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO
from tqdm import tqdm

from eform.errors import DivergedError
from eform.storage import atomic_path, write_csv
from eform.training.folder import RunFolder

LOG_POINTS = 100
BAR = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"


class AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        with atomic_path(Path(path)) as scratch:
            torch.save(checkpoint, scratch)


class Monitor(Callback):
    """`validate` gives the validation MAE. The history is checkpointed, so no row repeats."""

    def __init__(self, folder: RunFolder, validate: Callable[[], float] | None) -> None:
        self.folder, self.validate = folder, validate
        self.history: list[dict[str, float]] = []
        self._errors: dict[str, list[torch.Tensor]] = defaultdict(list)

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "errors": dict(self._errors)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self._errors = state_dict["history"], defaultdict(list, state_dict["errors"])

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._saved_at = module.seconds_before
        self._bar = tqdm(
            desc=self.folder.path.name,
            total=1.0,
            initial=module.progress,
            bar_format=BAR,
            mininterval=1.0,
            smoothing=0.05,
            disable=not trainer.is_global_zero,
        )

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        schedule, settings, before = module.schedule, module.settings.trainer, module.progress
        # All ranks go by the first one's clock.
        module.progress, seconds = trainer.strategy.broadcast(
            (schedule.progress(trainer.global_step), schedule.seconds)
        )
        self._bar.update(module.progress - self._bar.n)
        for name, error in outputs["errors"].items():
            self._errors[name].append(error)

        def passed(points: int) -> bool:
            return int(module.progress * points) > int(before * points)

        if passed(LOG_POINTS) or passed(settings.validations):
            row = {"steps": trainer.global_step, "epochs": batch["epochs"], "seconds": seconds}
            self._log(trainer, {**row, "lr": outputs["lr"]}, passed(settings.validations))
        trainer.should_stop = module.progress >= 1
        if trainer.should_stop or seconds - self._saved_at >= 60 * settings.checkpoint_minutes:
            trainer.save_checkpoint(self.folder.checkpoint, weights_only=False)
            self._saved_at = seconds

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._bar.close()

    def _log(self, trainer: Trainer, row: dict[str, float], validate: bool) -> None:
        for name, errors in self._errors.items():
            mean = torch.stack([error.to(errors[-1].device) for error in errors]).mean()
            if not mean.isfinite():
                raise DivergedError(f"training diverged by step {row['steps']}: lower optimizer.lr")
            row[name] = mean.item()
        self._errors.clear()
        if not trainer.is_global_zero:
            return
        if validate and self.validate:
            row["val_mae"] = self.validate()
            self._bar.set_postfix_str(f"validation MAE {1000 * row['val_mae']:.1f} meV/atom")
        self.history.append(row)
        write_csv(self.folder.history, list({**row, "val_mae": None}), self.history)
        for logger in trainer.loggers:
            logger.log_metrics(row, step=trainer.global_step)
