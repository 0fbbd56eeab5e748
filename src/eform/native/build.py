"""Compile C++ once for each source, compiler and processor, into a folder private to the user.

Whoever can write there can run code as this user, so it is never the shared data cache.
"""

import hashlib
import logging
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from ctypes import CDLL
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from eform.errors import InputError, one_line

log = logging.getLogger(__name__)
COMMON_FLAGS = ("-std=c++17", "-O2", "-shared", "-fPIC")


class BuildError(InputError):
    """There is no compiler, or it failed."""


def engine_cache() -> Path:
    return Path(
        os.environ.get("EFORM_ENGINE_CACHE") or user_cache_path("eform-engine")
    ).expanduser()


def find_compiler() -> list[str]:
    if os.name != "posix":
        raise BuildError("the engine is built on Linux and macOS only")
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    raise BuildError(f"there is no C++ compiler ({named[0] if named else 'g++ or clang++'})")


def processor() -> str:
    """What `-march=native` depends on."""
    if platform.system() == "Darwin":
        return _run(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"])
    with Path("/proc/cpuinfo").open(encoding="utf-8") as file:
        first = file.read(16_384).split("\n\n")[0].splitlines()
    return "\n".join(line for line in first if line.startswith(("model", "flags", "Features")))


def load_library(source: Path, flags: Sequence[str]) -> CDLL:
    """`source` may include the files beside it."""
    compiler = find_compiler()
    command = [*compiler, *COMMON_FLAGS, *flags]
    key = hashlib.sha256(repr([command, _run([*compiler, "--version"]), processor()]).encode())
    for path in sorted([source, *source.parent.glob("*.h")]):
        key.update(path.read_bytes())
    name, command = f"{source.stem}-{key.hexdigest()[:20]}", [*command, str(source)]
    folder = engine_cache()
    try:
        _make_private(folder)
        if not (library := _find_whole(folder, name)):
            lock = folder / f"{name}.lock"
            lock.touch()  # FileLock would wait for ever on a file that cannot be made
            with FileLock(lock):
                library = _find_whole(folder, name) or _build(command, folder, name)
        return CDLL(str(library))
    except OSError as error:
        log.warning(
            "The engine cannot be kept in %s (%s), so each process builds it: set "
            "EFORM_ENGINE_CACHE to a folder of your own",
            *(folder, one_line(error)),
        )
    with tempfile.TemporaryDirectory() as scratch:
        return CDLL(str(_build(command, Path(scratch), name)))


def _make_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError("other users can write there")


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:20]


def _find_whole(folder: Path, name: str) -> Path | None:
    """A library's name ends in the hash of its content, since loading a cut one would crash."""
    found = (path for path in folder.glob(f"{name}-*.so") if path.stem.endswith(_digest(path)))
    return next(found, None)


def _build(command: list[str], folder: Path, name: str) -> Path:
    log.warning("Building the engine for this processor; it takes some seconds")
    built = folder / f"{name}.partial"
    built.touch()  # a folder that is read-only is no fault of the compiler
    try:
        _run([*command, "-o", str(built)])
        return built.replace(folder / f"{name}-{_digest(built)}.so")
    finally:
        built.unlink(missing_ok=True)


def _run(command: list[str]) -> str:
    ended = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if ended.returncode:
        lines = ended.stderr.splitlines() or [f"status {ended.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[0])
        raise BuildError(f"{command[0]} failed ({cause})")
    return ended.stdout
