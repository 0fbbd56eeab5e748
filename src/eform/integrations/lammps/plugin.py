"""Compiles the pair style for one LAMMPS, with that one's own headers and MPI."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from eform.errors import InputError, require
from eform.native.library import NoEngineError, find_library
from eform.storage import atomic_path

PLUGIN = "eformplugin.so"
_PACKAGE = Path(__file__).resolve().parents[2]
ENGINE = _PACKAGE / "engine" if (_PACKAGE / "engine").is_dir() else _PACKAGE.parent / "engine"
# Below the folder that LAMMPS was installed to: by pip, or by its own CMake.
HEADERS = ("lib/python*/site-packages/lammps/include/lammps", "include/lammps")


def find_program(name: str | None, source: Path | None) -> Path | None:
    """The named LAMMPS, or the one built in `source`, or the installed `lmp`."""
    if name:
        require(bool(shutil.which(name)), f"there is no program {name}")
    built = [root / "build/lmp" for root in (source, source.parent)] if source else []
    names = [name] if name else [*built, "lmp", Path(sys.executable).with_name("lmp")]
    found = next(filter(None, (shutil.which(str(one)) for one in names)), None)
    return Path(found).resolve() if found else None


def build_plugin(folder: Path, program: Path | None, source: Path | None) -> None:
    """For the LAMMPS `program`, or the one built from `source`. The engine is put beside it."""
    try:
        library = find_library()
    except NoEngineError as error:
        raise InputError(f"LAMMPS needs the native engine, and {error}") from error
    about = _run([program, "-help"], f"{program} does not run") if program else ""
    require(not program or " PLUGIN" in about.replace("\n", " "), f"{program} lacks PLUGIN support")
    headers = _find_headers(program, source)
    command = [
        *_compiler(program, headers, about),
        *("-std=c++17", "-O2", "-shared", "-fPIC", f"-I{headers}", f"-I{ENGINE / 'include'}"),
        *re.findall(r"-DLAMMPS_(?:BIG|SMALL)(?:BIG|SMALL)", about),
        f'-DLAMMPS_VERSION="{_version(headers, about)}"',
        *("-DMPICH_SKIP_MPICXX", "-DOMPI_SKIP_MPICXX", ENGINE / "lammps/pair_eform.cpp"),
        *(f"-L{library.parent}", "-leform"),
        "-Wl,-undefined,dynamic_lookup,-rpath,@loader_path"
        if sys.platform == "darwin"
        else "-Wl,-rpath,$ORIGIN",
    ]
    # Each is replaced whole, since a running simulation may have loaded the old one.
    with atomic_path(folder / PLUGIN) as plugin, atomic_path(folder / library.name) as copy:
        _run([*command, "-o", plugin], "the plugin could not be compiled")
        shutil.copyfile(library, copy)
    if program:
        trial = f"plugin load ./{PLUGIN}\nunits metal\npair_style eform\n"
        _run([program, "-log", "none"], f"{program} cannot load the plugin", trial, folder)


def _find_headers(program: Path | None, source: Path | None) -> Path:
    if source:
        places, lack = [source / "src", source], f"{source} is not LAMMPS's source: it lacks pair.h"
    elif program:
        places = [place for pattern in HEADERS for place in program.parent.parent.glob(pattern)]
        lack = f"{program} came without its C++ headers: give its version's source with --source"
    else:
        places, lack = [], "there is no lmp: `pip install 'lammps[mpi]'`, or give --lmp or --source"
    found = [place for place in places if (place / "pair.h").is_file()]
    require(bool(found), lack)
    return found[0].absolute()


def _version(headers: Path, about: str) -> str:
    """A plugin must be built for its own LAMMPS: the classes change from version to version."""
    stated = (headers / "version.h").read_text() if (headers / "version.h").is_file() else ""
    versions = [
        found[0] for text in (stated, about) if (found := re.search(r"\d+ \w{3} \d{4}", text))
    ]
    require(bool(versions), f"{headers} lacks version.h")
    require(
        versions[0] == versions[-1],
        f"the source is of {versions[0]}, and the lmp that was found of {versions[-1]}: name the "
        "program that was built from it with --lmp",
    )
    return versions[0]


def _compiler(program: Path | None, headers: Path, about: str) -> list[str]:
    """With the `mpi.h` that LAMMPS was built with, since MPI's types differ between libraries."""
    plain = shlex.split(os.environ.get("CXX") or "c++")
    if "MPI STUBS" in about:
        return [*plain, f"-I{headers / 'STUBS'}"]
    if program and (program.parent.parent / "include/mpi.h").is_file():
        return [*plain, f"-I{program.parent.parent / 'include'}"]
    require(
        bool(shutil.which("mpicxx")),
        "there is no mpicxx: put that of LAMMPS's own MPI on the PATH, or name a LAMMPS that has "
        "no MPI with --lmp",
    )
    return ["mpicxx"]


def _run(
    command: list[str | Path], failure: str, script: str = "", folder: Path | None = None
) -> str:
    require(bool(shutil.which(command[0])), f"{failure}: there is no {command[0]}")
    ended = subprocess.run(
        command, input=script, cwd=folder, capture_output=True, text=True, errors="replace"
    )
    lines = (ended.stdout + ended.stderr).splitlines() or [f"status {ended.returncode}"]
    cause = next((line for line in lines if re.search("error|failed", line, re.I)), lines[-1])
    require(not ended.returncode, f"{failure}: {cause}")
    return ended.stdout
