import gzip
import sys
import zipfile

import pytest
from sample_files import (
    OUTPUTS,
    POSCAR,
    assert_caesium_bromide,
    outcar,
    pw_output,
)

from eform.errors import InputError
from eform.io import content
from eform.io.reader import read_file, read_paths


def test_a_runs_folder_gives_its_last_structure_once(tmp_path, saved):
    def names():
        return [entry.source.removeprefix(f"{tmp_path}/") for entry in read_paths([tmp_path])]

    for name, text in {**OUTPUTS, "slurm.out": "done"}.items():
        saved(name, text)
    assert names() == ["relax.out", "vasprun.xml"]
    saved("CONTCAR", POSCAR)
    assert names() == ["CONTCAR", "relax.out"]
    saved("read_outcar.ipynb", "{}")
    saved("old_outcar.txt", " vasp.6.4.2\n executed on LinuxIFC\n" + outcar())
    assert names() == ["CONTCAR", "old_outcar.txt", "relax.out"]


def test_a_zip_is_read_as_a_folder(tmp_path, monkeypatch):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("set/POSCAR.gz", gzip.compress(POSCAR.encode()))
        archive.writestr("set/bad.cif", "")
        archive.writestr("set/relax.out", pw_output())
        for ignored in ("__MACOSX/set/._bad.cif", "notes.txt"):
            archive.writestr(ignored, " " * 20_000)
    good, bad, run = read_file(path)
    assert (good.source, bad.source) == (f"{path}/set/POSCAR.gz", f"{path}/set/bad.cif")
    assert str(bad.error) == "the file is empty"
    assert_caesium_bromide(good.atoms)
    assert_caesium_bromide(run.atoms)
    monkeypatch.setattr(content, "MAX_FILE_BYTES", 10_000)
    assert ["more than 10,000 bytes" in str(entry.error) for entry in read_file(path)] == [True]


def test_a_zip_beside_a_loose_file_is_read_and_one_inside_a_zip_refused(tmp_path, saved):
    saved("POSCAR", POSCAR)
    with zipfile.ZipFile(tmp_path / "more.zip", "w") as archive:
        archive.writestr("a.vasp", POSCAR)
        archive.writestr("inner.zip", "packed")
    with zipfile.ZipFile(tmp_path / "plots.zip", "w") as archive:
        archive.writestr("a.png", "picture")
    loose, packed, inner = read_paths([tmp_path])
    assert loose.atoms == packed.atoms
    assert isinstance(inner.error, InputError)
    assert "archive inside an archive" in str(inner.error)


def test_a_folder_that_windows_packed(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("POSCARs\\CONTCAR", POSCAR)
        for skipped in ("", "OUTCAR", "notes.txt", "Thumbs.db", ".old\\a.cif"):
            archive.writestr(f"POSCARs\\{skipped}", "")
    assert [entry.source for entry in read_file(path)] == [f"{path}/POSCARs/CONTCAR"]


def test_a_linked_folder_is_read_once(tmp_path, saved):
    saved("POSCAR", POSCAR)
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "link").symlink_to(tmp_path)
    assert [entry.source for entry in read_paths([tmp_path / "set"])] == [
        f"{tmp_path}/set/link/POSCAR"
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_latin_1_name_can_be_printed(tmp_path, saved):
    saved("caf\udce9.vasp", POSCAR)
    assert [entry.source for entry in read_paths([tmp_path])] == [f"{tmp_path}/caf\\xe9.vasp"]
