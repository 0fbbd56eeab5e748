"""The library's own reader of model files, which LAMMPS and other C programs use."""

import json
import struct
import subprocess
import zlib
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from ase.build import bulk
from engine_builds import LoadedEngine, builds_to_test, engine_build
from support import FIXTURES, ROOT, SMALL, random_model, random_network, salt

import eform
from eform.native.library import find_library
from eform.potential.file import find_model, save_model
from eform.structure.record import as_crystal

CRYSTALS = [as_crystal(salt())]
OLD = FIXTURES / "format_2/calibrated.safetensors"  # no checksum stands before the other checks


@pytest.fixture(scope="module", autouse=True, params=builds_to_test()[:1])
def build(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    with pytest.MonkeyPatch.context() as patch, engine_build(request.param, folder, patch):
        yield


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "given.safetensors").write_bytes(content)
        return LoadedEngine(tmp_path / "given.safetensors")

    return load


def packed(text, data=b""):
    return struct.pack("<Q", len(text)) + text + data


def edited(path, edit):
    """The file after edit(its tensors' entries, its header), with a checksum to match."""
    content = path.read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    entries = json.loads(content[8 : 8 + length])
    header = json.loads(entries["__metadata__"]["eform"])
    if "checksum" in header:
        header["checksum"] = "crc32:00000000"
    edit(entries, header)
    entries["__metadata__"]["eform"] = json.dumps(header)
    blank = packed(json.dumps(entries).encode(), content[8 + length :])
    return blank.replace(b"crc32:00000000", b"crc32:%08x" % zlib.crc32(blank))


def test_matrices_in_16_bits_are_read_as_numpy_reads_them(tmp_path):
    model, atoms = random_model(), salt()
    model.network.blocks[0].send.weight.data *= 1e-5  # too small for a half's exponent
    model.network.blocks[0].receive.weight.data[0, 0] = 0
    atoms.rattle(0.1)
    paths, found = [tmp_path / "whole", tmp_path / "half"], []
    for path in paths:
        save_model(model, path, half=path.name == "half")
        found.append(eform.Calculator(path, scale="own").get_forces(atoms))
    assert paths[1].stat().st_size < 0.7 * paths[0].stat().st_size
    assert 0 < np.abs(found[1] - found[0]).max() < 0.01 * np.abs(found[0]).max()
    assert np.array_equal(LoadedEngine(paths[1]).evaluate([as_crystal(atoms)])[2], found[1])


def test_an_ensemble_with_reference_energies_gives_what_the_calculator_gives(tmp_path):
    sibling = random_network(SMALL)
    sibling.readout.data *= 2
    references = -1234.56789 * np.arange(119)
    odd = {"relaxes": True, 'a "note"\\': ["\N{ANGSTROM SIGN}\n", float("nan"), {}, []]}
    model = replace(
        random_model(), siblings=[sibling], reference_energies=references, provenance=odd
    )
    save_model(model, tmp_path / "model.safetensors")
    atoms = salt()
    atoms.rattle(0.1)
    atoms.calc = eform.Calculator(tmp_path / "model.safetensors", scale="own")
    _, energies, forces = LoadedEngine(tmp_path / "model.safetensors").evaluate([as_crystal(atoms)])
    assert energies == pytest.approx(atoms.get_potential_energies(), abs=1e-5)
    assert forces == pytest.approx(atoms.get_forces(), abs=1e-4)
    assert energies.max() < -10_000


def test_no_changed_bit_and_no_cut_gets_past_the_checksum(load, random_model_path):
    whole, rng = random_model_path.read_bytes(), np.random.default_rng(0)
    load(whole)
    for place in (*range(130), *rng.integers(0, len(whole), 100)):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << rng.integers(8)
        for content in (damaged, whole[:place]):
            with pytest.raises(eform.InputError, match=r"cannot use .*given\.safetensors: "):
                load(content)


def test_a_scrambled_header_without_a_checksum_is_refused_or_harmless(load):
    whole, rng, loaded = OLD.read_bytes(), np.random.default_rng(0), 0
    for _ in range(400):
        damaged = bytearray(whole)
        damaged[rng.integers(8, 4216)] = rng.choice(list(b'0199-e"\\[]{},:\0\xff'))
        with suppress(eform.InputError):
            load(damaged).evaluate(CRYSTALS)
            loaded += 1
    assert 0 < loaded < 300


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda _, header: header.update(format=4), "a later release"),
        (lambda _, header: header.update(kind="schnet"), "needs PyTorch"),
        (lambda _, header: header.pop("checksum"), "lost its checksum"),
        (lambda _, header: header.pop("graph"), "lacks graph"),
        (lambda _, header: header.update(members=2), "element_embedding is missing"),
        (lambda _, header: header.update(members=10**9), "out of range"),
        (lambda _, header: header.update(elements=[500]), "out of range"),
        (lambda _, header: header["graph"].update(max_radius=1e6), "out of range"),
        (lambda _, header: header["graph"].update(shell_width=float("nan")), "out of range"),
        (lambda _, header: header["network"].update(width=60_000), "another shape"),
        (lambda _, header: header["network"].update(blocks=60_000), "blocks.2.* is missing"),
        (lambda _, header: header["network"].update(blocks=1), "more weights"),
        (lambda _, header: header["network"].update(degree=9), "up to degree 8"),
        (lambda entries, _: entries["readout"].update(shape=[2**30, 2**30]), "do not fit"),
        (lambda entries, _: entries["readout"].update(data_offsets=[-64, 0]), "out of range"),
        (lambda entries, _: entries["readout"].update(dtype="F64"), "no weight"),
        (lambda entries, _: entries.update({"x" * 99: entries["readout"]}), "no weight"),
        (
            lambda entries, _: entries.update(dict.fromkeys("abcdef", entries["table_embedding"])),
            "do not fit",
        ),
    ],
)
def test_a_file_that_contradicts_itself_is_refused(load, random_model_path, edit, message):
    load(edited(random_model_path, lambda *_: None))
    with pytest.raises(eform.InputError, match=message):
        load(edited(random_model_path, edit))


def test_what_is_no_model_file_is_refused(load, tmp_path):
    not_finite = OLD.read_bytes()[:-4] + struct.pack("f", np.nan)
    for content in (b"", b"<html>" * 9, packed(b"[" * 10**6), packed(b'{"a'), not_finite):
        with pytest.raises(eform.InputError, match="cannot use"):
            load(content)
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(eform.InputError, match="cannot use"):
            LoadedEngine(path)


def test_the_manuals_c_program_gives_the_calculators_energy(tmp_path):
    page = (ROOT / "docs/reference/engine.md").read_text()
    (tmp_path / "main.c").write_text(page.split("```c\n")[1].split("```")[0])
    folder, program = find_library().parent, tmp_path / "main"
    flags = ("-std=c99", "-pedantic", "-Wall", "-Werror", f"-I{ROOT / 'src/engine/include'}")
    link = (f"-L{folder}", "-leform", f"-Wl,-rpath,{folder}")
    subprocess.run(["cc", *flags, tmp_path / "main.c", *link, "-o", program], check=True)
    energy = float(subprocess.check_output([program, find_model("universal")]))
    expected = eform.Calculator(scale="own").get_potential_energy(bulk("MgO", "rocksalt", 4.2))
    assert energy == pytest.approx(expected, abs=1e-5)
