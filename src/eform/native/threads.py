"""How many threads the engine may take."""

import os
import sys


def thread_limit() -> int:
    """PyTorch's setting if that is loaded, else `OMP_NUM_THREADS`, else every processor."""
    if torch := sys.modules.get("torch"):
        return int(torch.get_num_threads())
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(asked) if asked.isdecimal() and int(asked) else os.cpu_count() or 1
