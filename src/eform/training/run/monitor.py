"""What happens between steps: the clock, validation, logs, the progress bar and checkpoints."""

import io
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch.nn.utils import get_total_norm
from tqdm import tqdm

from eform.errors import DivergedError
from eform.progress import LINE_SECONDS, shows_bars
from eform.storage import atomic_path, write_csv
from eform.training.config import hardware
from eform.training.config.settings import RunSettings
from eform.training.run.folder import RunFolder

log = logging.getLogger(__name__)
LOG_POINTS = 100
UNTIMED_STEPS = 3  # the first steps compile, and fill caches
FORECAST_SECONDS, FORECAST_SHARE = 20.0, 0.25  # the pace is taken over whichever ends first
MORSE_ATOM_COST = 5.0  # in nodes of the energy loss
BAR = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"


class AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        # In a write to a file, torch would hide a signal or a full disk behind an error of its own.
        torch.save(checkpoint, content := io.BytesIO())
        with atomic_path(Path(path)) as scratch:
            scratch.write_bytes(content.getvalue())


class Forecast:
    """The whole run's time, from the pace of this attempt's first steps.

    From the progress `slower_from` on, a step is expected to take `slower_by` of its time more.
    """

    def __init__(self, slower_from: float = 0.0, slower_by: float = 0.0) -> None:
        self._slower_from, self._slower_by = slower_from, slower_by
        self._steps, self._given = 0, False
        self._start = (0.0, 0.0)

    def after_step(self, progress: float, seconds: float) -> str | None:
        """The line to print: once, when the pace is known."""
        self._steps += 1
        if self._steps <= UNTIMED_STEPS:
            self._start = (progress, seconds)
        done, took = progress - self._start[0], seconds - self._start[1]
        if self._given or done <= 0 or (took < FORECAST_SECONDS and done < FORECAST_SHARE):
            return None
        self._given = True
        work = self._work(progress)
        left = (self._work(1.0) - work) * took / (work - self._work(self._start[0]))
        return f"expected time about {_duration(seconds + left)}, with {_duration(left)} to go"

    def _work(self, progress: float) -> float:
        return progress + self._slower_by * max(progress - self._slower_from, 0)


def forecast_for(settings: RunSettings) -> Forecast:
    springs = settings.springs
    if not springs.enabled or settings.schedule.unit == "minutes":
        return Forecast()
    added = MORSE_ATOM_COST * springs.batch_atoms / settings.optimizer.batch_nodes
    return Forecast(springs.start, added)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def _stacked(errors: list[torch.Tensor]) -> torch.Tensor:
    """Those from a checkpoint are on the CPU. Each read from a GPU waits, so we read once."""
    return torch.stack([one.to(errors[-1].device) for one in errors])


def _stop_unless(is_finite: bool, trainer: Trainer) -> None:
    """All ranks stop together, or the others would wait for the one that stopped."""
    if not trainer.strategy.reduce_boolean_decision(is_finite):
        raise DivergedError(f"training diverged by step {trainer.global_step}: lower optimizer.lr")


class Monitor(Callback):
    """`validate` gives errors by name. The history is checkpointed, so no row repeats."""

    def __init__(self, folder: RunFolder, validate: Callable[[], Mapping[str, float]]) -> None:
        self.folder, self.validate = folder, validate
        self.history: list[dict[str, float]] = []
        self._errors: dict[str, list[torch.Tensor]] = defaultdict(list)

    def state_dict(self) -> dict[str, Any]:
        errors = {name: list(_stacked(values).cpu()) for name, values in self._errors.items()}
        return {"history": self.history, "errors": errors}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self._errors = state_dict["history"], defaultdict(list, state_dict["errors"])

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._saved_at, self._forecast = module.seconds_before, forecast_for(module.settings)
        self._target = module.target
        self._said_at = module.seconds_before
        self._bar = tqdm(
            desc=self.folder.path.name,
            total=1.0,
            initial=module.progress,
            bar_format=BAR,
            mininterval=1.0,
            smoothing=0.05,
            disable=not (trainer.is_global_zero and shows_bars()),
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
        if trainer.is_global_zero and (line := self._forecast.after_step(module.progress, seconds)):
            self._bar.clear()
            log.info("%s: %s", self.folder.path.name, line)
        for name, error in outputs["errors"].items():
            self._errors[name].append(error)

        def passed(points: int) -> bool:
            return int(module.progress * points) > int(before * points)

        if passed(LOG_POINTS) or passed(settings.validations):
            row = {"steps": trainer.global_step, "epochs": batch["epochs"], "seconds": seconds}
            self._log(trainer, {**row, "lr": outputs["lr"]}, passed(settings.validations))
        if trainer.is_global_zero and passed(settings.validations):
            self._show(module.progress, seconds, self.history[-1].get("val_mae"))
        elif trainer.is_global_zero and seconds - self._said_at >= LINE_SECONDS:
            self._show(module.progress, seconds, None)
        trainer.should_stop = module.progress >= 1
        if trainer.should_stop or seconds - self._saved_at >= 60 * settings.checkpoint_minutes:
            # The one checkpoint must not be replaced by a state that is of no use.
            _stop_unless(not get_total_norm(module.parameters()).isnan(), trainer)
            trainer.save_checkpoint(self.folder.checkpoint, weights_only=False)
            self._saved_at = seconds

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._bar.close()

    def _show(self, progress: float, seconds: float, mae: float | None) -> None:
        """On the bar, or else in a line that suits a log file."""
        self._said_at = seconds
        score = "" if mae is None else f"validation MAE {self._target.show(mae)}"
        if not shows_bars():
            name = self.folder.path.name
            log.info("%s: %.0f%% done%s", name, 100 * progress, score and f", {score}")
        elif score:
            self._bar.set_postfix_str(score)

    def _log(self, trainer: Trainer, row: dict[str, float], validate: bool) -> None:
        for name, errors in self._errors.items():
            row[name] = _stacked(errors).mean().item()
        self._errors.clear()
        _stop_unless(all(map(math.isfinite, row.values())), trainer)
        if not trainer.is_global_zero:
            return
        if validate:
            with hardware.matmul_precision("highest"):
                row |= self.validate()
        self.history.append(row)
        names = dict.fromkeys([*(name for one in self.history for name in one), "val_mae"])
        columns = sorted(names, key=lambda name: name.startswith("val_"))
        write_csv(self.folder.history, columns, self.history)
        for logger in trainer.loggers:
            logger.log_metrics(row, step=trainer.global_step)
