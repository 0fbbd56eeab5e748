"""The other processes of a run on several devices of one machine.

Lightning would start them from `sys.argv`, which in a sweep or under a launcher is not this run's
command. Here each gets the run's settings through a pipe, and ends when that pipe closes.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch.distributed
from lightning.pytorch.plugins.environments import LightningEnvironment

from eform.errors import DivergedError, InputError, one_line
from eform.training.config.cluster import OWN_RANKS, started_by_others
from eform.training.config.settings import RunSettings
from eform.training.run.fold import train_fold

GRACE = 30.0  # seconds for the first rank to meet another's failure itself, and to report it


@contextmanager
def other_ranks(settings: RunSettings, asked: Collection[str] | None = None) -> Iterator[None]:
    """Make this process the first rank of `train_fold`, and run the others beside it."""
    options = settings.trainer
    if options.devices == 1 or options.num_nodes > 1 or started_by_others():
        yield
        return
    with ExitStack() as stack:
        stack.callback(_restore_environment, dict(os.environ))
        os.environ.update(
            {OWN_RANKS: "1", "LOCAL_RANK": "0", "NODE_RANK": "0", "MASTER_ADDR": "127.0.0.1"},
            MASTER_PORT=str(LightningEnvironment().main_port),
        )
        for rank in range(1, options.devices):
            stack.enter_context(_rank(rank, (settings, asked)))
        stack.callback(_leave_group)
        yield


@contextmanager
def _rank(rank: int, job: object) -> Iterator[None]:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "LOCAL_RANK": str(rank)},
    )
    assert process.stdin
    over = threading.Event()
    watch = threading.Thread(target=_watch, args=(rank, process, over), daemon=True)
    watch.start()
    try:
        pickle.dump(job, process.stdin)
        process.stdin.flush()
        yield
    finally:
        over.set()
        process.kill()  # the first rank writes every file, so nothing is lost
        process.wait()
        with suppress(OSError):
            process.stdin.close()


def _watch(rank: int, process: "subprocess.Popen[bytes]", over: threading.Event) -> None:
    """A rank that waits for a dead one waits in C++, where no exception can reach it."""
    assert process.stdout
    with process.stdout:
        cause = process.stdout.readline().decode().strip()
    if (status := process.wait()) and not over.wait(GRACE):
        print(f"error: {cause or f'rank {rank} ended with status {status}'}", file=sys.stderr)
        os._exit(1)


def _leave_group() -> None:
    """The next run in this process forms a group of its own."""
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def _restore_environment(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update(before)


def _serve() -> int:
    settings, asked = pickle.load(sys.stdin.buffer)
    # The first rank reads one line, the cause of a failure; libraries' output must not mix in.
    report = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    threading.Thread(target=_end_with_first_rank, daemon=True).start()
    try:
        train_fold(settings, asked=asked)
    except DivergedError:
        pass  # every rank meets it at the same step
    except (InputError, OSError) as error:
        print(one_line(error), file=report, flush=True)
        return 1
    return 0


def _end_with_first_rank() -> None:
    os.read(0, 1)  # not `sys.stdin`, whose lock a forked loader would inherit
    os._exit(1)


if __name__ == "__main__":
    # A failure while the process group is torn down would end the first rank, and its last work.
    os._exit(_serve())
