"""How many threads the engine may take."""

import math
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path


def thread_limit() -> int:
    """PyTorch's setting if it is loaded, else `OMP_NUM_THREADS`, else one for each processor."""
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if torch := sys.modules.get("torch"):
        threads = torch.get_num_threads()
    elif asked.isdecimal() and int(asked):
        threads = int(asked)
    else:
        threads = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return int(min(threads, cpu_quota()))


@cache
def cpu_quota(root: Path = Path("/")) -> float:
    """The whole processors that Linux's cgroups allow. Further threads would only wait."""
    quotas = [math.inf]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            # A quota holds for all groups below it, and a container sees its own at the top.
            own = Path(group.lstrip("/"))
            mount = root / "sys/fs/cgroup" / controllers
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            quotas += [_quota(mount / folder, files) for folder in (own, *own.parents)]
    return min(quotas)


def _quota(folder: Path, files: tuple[str, ...]) -> float:
    try:
        time, period = (int(word) for name in files for word in (folder / name).read_text().split())
    except (OSError, ValueError):  # no limit is "max" in version 2, and -1 in version 1
        return math.inf
    return max(1, time // period) if time > 0 else math.inf
