"""How far a run has come, and the learning rate there."""

import math
import time
from itertools import takewhile

from eform.training.batches.stream import FoldData
from eform.training.config.settings import ScheduleSettings


class Schedule:
    """Linear warm-up, then decay to zero. Its clock stands still between two attempts."""

    def __init__(self, settings: ScheduleSettings, data: FoldData, ranks: int) -> None:
        self.settings = settings
        self.steps: int | None = None
        if settings.unit == "steps":
            self.steps = math.ceil(settings.length)
        elif settings.unit == "epochs":
            batches = takewhile(lambda batch: batch[1] < settings.length, data.plan())
            self.steps = max(math.ceil(sum(1 for _ in batches) / ranks), 1)
        self.start_clock(0.0)

    def start_clock(self, seconds: float) -> None:
        self._origin = time.monotonic() - seconds

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._origin

    def progress(self, step: int) -> float:
        done = step / self.steps if self.steps else self.seconds / (60 * self.settings.length)
        return min(done, 1.0)

    def rate_factor(self, step: int, progress: float) -> float:
        warmth = min(1.0, (step + 1) / (self.settings.warmup_steps + 1))
        return warmth * math.pow(1 - progress, self.settings.power)
