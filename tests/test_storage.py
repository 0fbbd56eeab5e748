import csv
import errno
import os
import subprocess
import sys

import pytest

from eform import storage
from eform.errors import InputError


def test_odd_names_stay_one_cell_of_text(tmp_path):
    names = ["a\r=1+1.vasp", "b\n=1", "caf\udce9.cif", "=1", "Å"]
    storage.write_csv(tmp_path / "a.csv", ["id", "x"], ({"id": n, "x": -1.5} for n in names))
    with (tmp_path / "a.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))
    expected = ["a\r=1+1.vasp", "b\n=1", "caf\\xe9.cif", "'=1", "Å"]
    assert rows[1:] == [[name, "-1.5"] for name in expected]
    assert (tmp_path / "a.csv").read_bytes().startswith(b"id,x\n")


def test_a_page_holds_a_latin_1_name(tmp_path):
    storage.write_text(tmp_path / "a.html", "caf\udce9 Å")
    assert (tmp_path / "a.html").read_text("utf-8") == "caf\\xe9 Å"


@pytest.mark.skipif(os.name != "posix", reason="elsewhere, age alone tells")
def test_a_write_clears_what_kills_left_and_nothing_else(tmp_path):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        pass
    with storage.atomic_path(tmp_path / "a.ckpt") as scratch:
        scratch.touch()
    stale = [f".{ended.pid}.a.ckpt", scratch.name.replace(str(os.getpid()), str(ended.pid), 1)]
    kept = [f".{os.getppid()}.a.ckpt", f".{ended.pid}@00000000.a.ckpt", f".{ended.pid}.notes"]
    for name in [*stale, *kept, ".7@00000000.a.ckpt"]:
        (tmp_path / name).touch()
    os.utime(tmp_path / ".7@00000000.a.ckpt", (0, 0))
    storage.write_text(tmp_path / "a.ckpt", "new")
    assert {path.name for path in tmp_path.iterdir()} == {"a.ckpt", *kept}


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_full_disk_names_the_file_and_keeps_the_old_one(tmp_path, wrapped):
    storage.write_text(path := tmp_path / "a.ckpt", "old")
    with (
        pytest.raises(OSError, match=r"a\.ckpt cannot be written.*free some space"),
        storage.atomic_path(path) as scratch,
    ):
        scratch.write_text("half")
        try:
            raise OSError(errno.ENOSPC, "No space left on device")
        finally:
            if wrapped:
                raise RuntimeError("unexpected pos 64 vs 0")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_unwritable_place_is_found_beforehand(tmp_path):
    storage.check_can_write(tmp_path / "new" / "a.csv")
    assert not list((tmp_path / "new").iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be written"):
        storage.check_can_write(tmp_path / "file" / "a.csv")


@pytest.mark.parametrize("text", ['{"format": 1', "[]", "[" * 200_000], ids=len)
def test_a_damaged_record_is_named(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=r"a\.json is damaged"):
        storage.read_record(tmp_path / "a.json", 1)
