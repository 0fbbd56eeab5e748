"""The engine's Arm build under qemu, in the place of the library that ctypes would load."""

import ctypes
import struct
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from eform.native import inference, library
from eform.native.build import COMMON_FLAGS
from eform.network import native_pass as training
from eform.training.optim import orthogonalise

SERVER = Path(__file__).parent / "native" / "remote" / "server.cpp"
COMPILER = "aarch64-linux-gnu-g++"
EMULATOR = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
ARGUMENTS, WORD = 8, 8


class RemoteLibrary:
    """Copies each call's arrays to the server and back."""

    def __init__(self, server):
        self.server, self.sizes, self.lock = server, {}, threading.Lock()

    def __getattr__(self, function):
        return partial(self.call, function)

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
            value = getattr(argument, "value", argument) or 0
            record = getattr(argument, "_obj", None)
            if record is not None:
                fields = getattr(record, "_fields_", ())
                start = point(place, ctypes.addressof(record), ctypes.sizeof(record), not fields)
                for name, kind in fields:
                    if kind is ctypes.c_void_p and (address := getattr(record, name)):
                        offset = getattr(type(record), name).offset
                        point(start + offset, address, self.sizes[address])
            elif place and value and isinstance(argument, ctypes.c_void_p):
                point(place, value, self.sizes[value])
            else:
                struct.pack_into("q", memory, place, value)
        head = struct.pack("32sqq", function.encode(), len(memory) // WORD, len(places))
        with self.lock:
            self.server.stdin.write(head + memory + struct.pack(f"{len(places)}q", *places))
            self.server.stdin.flush()
            (status,) = struct.unpack("q", self.server.stdout.read(WORD))
            reply = self.server.stdout.read(len(memory))
        for address, start, size in copies:
            if reply[start : start + size] != memory[start : start + size]:
                ctypes.memmove(address, reply[start : start + size], size)
        return status


@contextmanager
def emulated_engine(folder, patch):
    engine, program = folder / "engine.so", folder / "server"
    flags = [*COMMON_FLAGS, *library.FLAGS]
    subprocess.run([COMPILER, *flags, library.SOURCE, "-o", engine], check=True)
    subprocess.run([COMPILER, SERVER, "-o", program], check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*EMULATOR, program, engine], **pipes) as server:
        remote = RemoteLibrary(server)

        class RemoteWorkspace(library.Workspace):
            def __init__(self):
                self.library, self._handle = remote, ctypes.c_void_p()
                assert remote.open_workspace(ctypes.byref(self._handle)) == 0

        for module in (inference, orthogonalise, training):
            patch.setattr(module, "Workspace", RemoteWorkspace)
        for module in (library, inference, orthogonalise, training):
            name = "_address" if module is training else "address"
            patch.setattr(module, name, remote.noting_sizes(getattr(module, name)))
        yield
