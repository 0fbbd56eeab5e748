"""Other builds of the engine, in the place of the library that ctypes would load."""

import ctypes
import os
import shutil
import struct
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from support import ROOT

from eform.native import inference, library, records
from eform.network import native_graph, native_pass
from eform.training.optim import orthogonalise

INSTRUCTIONS = ("avx512", "avx2", "baseline")  # a processor that has one has the later ones too
SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all"
FLAGS = {"sanitized": SANITIZE, "sixteen-lanes": "-DLANES=16"}  # the latter is AVX-512's layout
# The compiler, CMake's name of the system, the emulator, and the build that it must choose.
REMOTE = {
    "arm": ("aarch64-linux-gnu-g++", "Linux", "qemu-aarch64 -L /usr/aarch64-linux-gnu", "neon"),
    "windows": ("x86_64-w64-mingw32-g++-posix", "Windows", "wine", None),
    "nehalem": ("g++", None, "qemu-x86_64 -cpu Nehalem", "baseline"),
    "haswell": ("g++", None, "qemu-x86_64 -cpu Haswell-noTSX", "avx2"),
}
ARGUMENTS, WORD = 8, 8


def builds_to_test():
    """Those that `EFORM_TEST_BUILDS` names, or else all that this processor can run."""
    best = library.open_library().eform_instructions().decode()
    others = INSTRUCTIONS[INSTRUCTIONS.index(best) + 1 :] if best in INSTRUCTIONS else ()
    return os.environ.get("EFORM_TEST_BUILDS", "").split() or ["best", *others]


@contextmanager
def engine_build(name, folder, patch):
    if name in REMOTE:
        yield from _remote(name, folder, patch)
        return
    if name != "best":
        if name in FLAGS:
            path = _compile(name, f"-DCMAKE_CXX_FLAGS={FLAGS[name]}")
        else:
            # A library chooses its instructions once, so this needs a copy.
            patch.setenv("EFORM_INSTRUCTIONS", name)
            path = shutil.copy(library.find_library(), folder)
        loaded = library.load_library(path)
        assert name in FLAGS or loaded.eform_instructions().decode() == name
        patch.setattr(library, "open_library", lambda: loaded)
    yield


def _compile(name, *options):
    folder = ROOT / "build" / name
    cmake = shutil.which("cmake", path=Path(sys.executable).parent) or "cmake"
    subprocess.run([cmake, "-S", ROOT / "src/engine", "-B", folder, *options], check=True)
    subprocess.run([cmake, "--build", folder], check=True)
    return next(path for path in folder.glob("libeform.*") if path.suffix != ".a")


class LoadedEngine(library.Handle):
    """A model that the library has read from its file."""

    def __init__(self, path):
        super().__init__("model", "load", os.fsencode(path))

    def evaluate(self, crystals):
        count, atoms = len(crystals), sum(map(len, crystals))
        refused, energies, forces = np.empty(count, bool), np.empty(atoms), np.empty((atoms, 3))
        arrays = (refused, energies, None, forces, np.empty((count, 3, 3)))
        given = records.Crystals.of(crystals)
        results = records.Results(*map(records.address, arrays))
        library.Workspace().call(
            "evaluate", self, ctypes.byref(given), 1, None, ctypes.byref(results)
        )
        return refused, energies, forces


class RemoteLibrary:
    """Copies each call's arrays to the server and back."""

    def __init__(self, server):
        self.server, self.sizes, self.lock, self.error = server, {}, threading.Lock(), b""

    def __getattr__(self, function):
        return (lambda _: None) if "free" in function else partial(self.call, function)

    def eform_error(self):
        return self.error

    def noting_sizes(self, address):
        def noted(array):
            if (pointer := address(array)) is not None:
                self.sizes[pointer.value] = array.nbytes
            return pointer

        return noted

    def call(self, function, *arguments):
        memory, places, copies = bytearray(ARGUMENTS * WORD), [], []

        def point(place, address, size, comes_back=True):
            start = len(memory)
            memory.extend(ctypes.string_at(address, size) + bytes(-size % WORD))
            struct.pack_into("q", memory, place, start)
            places.append(place // WORD)
            if comes_back:
                copies.append((address, start, size))
            return start

        for place, argument in zip(range(0, len(memory), WORD), arguments, strict=False):
            if isinstance(argument, library.Handle):
                argument = argument._as_parameter_.value
            value = getattr(argument, "value", argument) or 0
            record = getattr(argument, "_obj", None)
            if record is not None:
                fields = getattr(record, "_fields_", ())
                start = point(place, ctypes.addressof(record), ctypes.sizeof(record), not fields)
                for name, kind in fields:
                    if kind is ctypes.c_void_p and (address := getattr(record, name)):
                        offset = getattr(type(record), name).offset
                        point(start + offset, address, self.sizes[address])
            elif isinstance(argument, bytes):
                point(place, argument, len(argument) + 1, False)
            elif value and isinstance(argument, ctypes.c_void_p):
                point(place, value, self.sizes[value])
            else:
                struct.pack_into("q", memory, place, value)
        head = struct.pack("32sqq", function.encode(), len(memory) // WORD, len(places))
        with self.lock:
            self.server.stdin.write(head + memory + struct.pack(f"{len(places)}q", *places))
            self.server.stdin.flush()
            (status,) = struct.unpack("q", self.server.stdout.read(WORD))
            self.error = self.server.stdout.readline().strip()
            reply = self.server.stdout.read(len(memory))
        for address, start, size in copies:
            if reply[start : start + size] != memory[start : start + size]:
                ctypes.memmove(address, reply[start : start + size], size)
        return status


def _remote(name, folder, patch):
    compiler, system, emulator, expected = REMOTE[name]
    cross = (f"-DCMAKE_CXX_COMPILER={compiler}", f"-DCMAKE_SYSTEM_NAME={system}")
    path = _compile(name, *cross) if system else library.find_library()
    program, static = folder / "server.exe", ["-static"] * (system == "Windows")
    subprocess.run([compiler, ROOT / "tests/native/server.cpp", *static, "-o", program], check=True)
    patch.setenv("WINEPREFIX", str(ROOT / "build/wine"))
    patch.setenv("WINEDEBUG", "-all")
    local, pipes = library.open_library(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*emulator.split(), program, path], **pipes) as server:
        chosen = server.stdout.readline().strip().decode()
        assert chosen == (expected or local.eform_instructions().decode())
        remote = RemoteLibrary(server)
        patch.setattr(library, "open_library", lambda: remote)
        for module in (records, inference, orthogonalise, native_pass):
            name = "_address" if module is native_pass else "address"
            patch.setattr(module, name, remote.noting_sizes(getattr(module, name)))

        class LocalWorkspace(library.Workspace):
            """`find_pairs` gives an address in the engine's own memory."""

            def __init__(self):
                self.library, self._as_parameter_ = local, ctypes.c_void_p()
                assert local.eform_new_workspace(ctypes.byref(self._as_parameter_)) == 0

        patch.setattr(native_graph, "Workspace", LocalWorkspace)
        yield
