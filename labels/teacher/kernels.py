"""Writes the tensor products of a model's layers as C++, and compiles them with network.cpp.

Along one edge, a path sends `out[k] = radial * sum(C[i, j, k] * x[i] * Y[j])` in each channel.
The sums over j are the same for all channels, so they are formed once, as `m{path}_{i}_{k}`.
"""

import ctypes
import hashlib
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from labels.teacher.harmonics import coupling
from labels.teacher.weights import INTERVALS, Shape, padded

COMPILER = ["g++", "-std=c++17", "-O2", "-march=native", "-fno-math-errno", "-fno-strict-aliasing"]


def load_library(shapes: list[Shape]) -> ctypes.CDLL:
    """The network for these layers, compiled on first use into the user's cache."""
    template = Path(__file__).with_name("network.cpp").read_text()
    source = template.replace("// SIZES", sizes(shapes)).replace("// KERNELS", kernels(shapes))
    # A home folder may be shared by machines with different processors.
    target = subprocess.check_output([*COMPILER, "-dM", "-E", "-xc++", "-"], input="", text=True)
    key = hashlib.sha256(repr((source, COMPILER, sorted(target.split("\n")))).encode()).hexdigest()
    library = user_cache_path("eform-teacher", ensure_exists=True) / f"{key[:16]}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            built = Path(folder) / library.name
            command = [*COMPILER, "-shared", "-fPIC", "-xc++", "-", "-o", str(built)]
            subprocess.run(command, input=source, text=True, check=True)
            built.replace(library)
    return ctypes.CDLL(str(library))


def sizes(shapes: list[Shape]) -> str:
    return f"constexpr int DEGREES = {shapes[0].lmax + 1}, INTERVALS = {INTERVALS};"


def kernels(shapes: list[Shape]) -> str:
    lines = list(spherical_harmonics(shapes[0].lmax))
    distinct = list(dict.fromkeys(shapes))
    for index, shape in enumerate(distinct):
        lines += [f"void forward{index}(FORWARD_ARGUMENTS) {{", *convolution(shape, False), "}"]
        lines += [f"void backward{index}(BACKWARD_ARGUMENTS) {{", *convolution(shape, True), "}"]
    lines.append("const Shape SHAPES[] = {")
    for shape in shapes:
        index = distinct.index(shape)
        widths = map(padded, shape.inputs), message_widths(shape), shape.ungated, shape.outputs
        lines.append(f"{{{', '.join(map(braces, widths))}, forward{index}, backward{index}}},")
    return "\n".join([*lines, "};"])


def braces(numbers: Iterable[int]) -> str:
    return "{" + ", ".join(map(str, numbers)) + "}"


def message_widths(shape: Shape) -> list[int]:
    return [sum(map(padded, shape.senders(degree))) for degree in range(len(shape.outputs))]


def spherical_harmonics(lmax: int) -> Iterator[str]:
    """Each degree from the one below it and the first, scaled to a mean square of one."""
    yield "void higher_harmonics(Dual* Y) {"
    for degree in range(2, lmax + 1):
        table = coupling(degree - 1, 1, degree)
        table = table * np.sqrt((2 * degree + 1) / (6 * degree - 3)) / table[degree - 1, 1, degree]
        for k in range(2 * degree + 1):
            terms = [
                f"{table[i, j, k]:.9e}f * times(Y[{(degree - 1) ** 2 + i}], Y[{1 + j}])"
                for i, j in np.argwhere(table[:, :, k])
            ]
            yield f"Y[{degree**2 + k}] = {' + '.join(terms)};"
    yield "}"


def convolution(shape: Shape, backward: bool) -> Iterator[str]:
    """One edge's messages, or their gradients, for all paths of a layer."""
    widths = message_widths(shape)
    columns = np.cumsum([0, *(padded(shape.inputs[l1]) for l1, _, _ in shape.paths)])
    yield f"const Spline spline(table, {columns[-1]}, edge);"
    if backward:
        yield "Vector dY[DEGREES * DEGREES] = {}, dr = {};"
    for l1, channels in enumerate(map(padded, shape.inputs)):
        paths = [(p, l2, l3) for p, (sender, l2, l3) in enumerate(shape.paths) if sender == l1]
        components = range(2 * l1 + 1)
        for p, l2, l3 in paths:
            table = coupling(l1, l2, l3)
            for i, k in np.argwhere(table.any(axis=1)):
                js = np.flatnonzero(table[i, :, k])
                terms = [f"{table[i, j, k]:.9e}f * edge.Y[{l2**2 + j}][0]" for j in js]
                yield f"const float m{p}_{i}_{k} = {' + '.join(terms)};"
        yield f"for (int c = 0; c < {channels}; c += WIDTH) {{"
        for i in components:
            yield f"const Vector x{i} = at(sent[{l1}] + {i * channels} + c);"
            if backward:
                yield f"Vector dx{i} = at(d_sent[{l1}] + {i * channels} + c);"
        for p, l2, l3 in paths:
            start = columns[p] - sum(widths[:l3])
            slots = [f"at(message[{l3}] + {k * widths[l3] + start} + c)" for k in range(2 * l3 + 1)]
            yield f"{{ const Vector w = spline.value({columns[p]} + c);"
            if backward:
                yield f"const Vector slope = spline.slope({columns[p]} + c);"
            yield from (path_gradient if backward else path_message)(p, (l1, l2, l3), slots)
            yield "}"
        if backward:
            yield from (f"at(d_sent[{l1}] + {i * channels} + c) = dx{i};" for i in components)
        yield "}"
    if backward:
        yield "add_gradient(edge, dY, dr);"


def path_message(p: int, degrees: tuple[int, int, int], slots: list[str]) -> Iterator[str]:
    used = coupling(*degrees).any(axis=1)
    for k, slot in enumerate(slots):
        terms = [f"m{p}_{i}_{k} * x{i}" for i in np.flatnonzero(used[:, k])]
        yield f"{slot} += w * ({' + '.join(terms)});"


def path_gradient(p: int, degrees: tuple[int, int, int], slots: list[str]) -> Iterator[str]:
    """Here the slots hold the gradient with respect to the message."""
    table, l2 = coupling(*degrees), degrees[1]
    yield from (f"const Vector g{k} = {slot};" for k, slot in enumerate(slots))
    yield "Vector dw = {};"
    for i, row in enumerate(table):
        terms = [f"m{p}_{i}_{k} * g{k}" for k in np.flatnonzero(row.any(axis=0))]
        yield f"{{ const Vector t = {' + '.join(terms)}; dx{i} += w * t; dw += x{i} * t; }}"
        for j in np.flatnonzero(row.any(axis=1)) if l2 else []:
            terms = [f"{row[j, k]:.9e}f * g{k}" for k in np.flatnonzero(row[j])]
            yield f"dY[{l2**2 + j}] += (w * x{i}) * ({' + '.join(terms)});"
    yield "dr += slope * dw;"
