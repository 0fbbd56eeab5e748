"""The build cache, on a source small enough to compile in an instant, and the choice of engine."""

import logging
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support import SMALL, random_network

import eform
from eform.native import build, choice, library
from eform.native.build import BuildError, engine_cache, load_library
from eform.storage import cache_root
from eform.structure.neighbors import GraphSettings


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("EFORM_ENGINE_CACHE", str(tmp_path / "engines"))
    (tmp_path / "value.h").write_text("#define VALUE 7\n")
    path = tmp_path / "tiny.cpp"
    path.write_text('#include "value.h"\nextern "C" int value() { return VALUE; }\n')
    return path


def libraries():
    return sorted(engine_cache().glob("*.so"))


def test_ten_workers_build_once(source, caplog):
    with ThreadPoolExecutor(10) as pool:
        values = list(pool.map(lambda _: load_library(source, []).value(), range(10)))
    assert values == [7] * 10
    assert caplog.text.count("Building") == len(libraries()) == 1
    assert engine_cache().stat().st_mode & 0o777 == 0o700


def test_each_source_flag_compiler_and_processor_has_its_own_build(source, monkeypatch):
    load_library(source, [])
    source.with_name("value.h").write_text("#define VALUE 8\n")
    assert load_library(source, []).value() == 8
    load_library(source, ["-O0"])
    monkeypatch.setattr(build, "processor", lambda: "another")
    load_library(source, [])
    monkeypatch.setenv("CXX", shutil.which(build.find_compiler()[0]))
    load_library(source, [])
    load_library(source, [])
    assert len(libraries()) == 5


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_cut_library_is_built_again(source, monkeypatch, share):
    with monkeypatch.context() as patch:
        patch.setattr(build, "CDLL", Path)  # cutting a loaded library would end the tests
        path = load_library(source, [])
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert load_library(source, []).value() == 7


@pytest.mark.parametrize("fault", ["open to others", "a file", "read-only"])
def test_an_unusable_folder_costs_a_line_and_a_build(source, monkeypatch, caplog, fault):
    if fault == "a file":
        engine_cache().touch()
    elif fault == "open to others":
        engine_cache().mkdir()
        engine_cache().chmod(0o777)
    else:  # permissions would not stop root
        monkeypatch.setenv("EFORM_ENGINE_CACHE", "/proc/self")
    assert load_library(source, []).value() == 7
    assert "EFORM_ENGINE_CACHE" in caplog.text
    assert libraries() == []


def test_a_finished_build_is_used_without_writing(source, monkeypatch):
    load_library(source, [])
    monkeypatch.setattr(build, "FileLock", None)
    assert load_library(source, []).value() == 7


def test_the_engines_stay_out_of_the_data_cache(monkeypatch, empty_cache):
    monkeypatch.delenv("EFORM_ENGINE_CACHE")
    assert not engine_cache().is_relative_to(empty_cache)
    monkeypatch.delenv("EFORM_CACHE")
    assert not engine_cache().is_relative_to(cache_root())


def test_a_compiler_error_is_one_line_and_leaves_nothing(source):
    source.write_text("not C++")
    with pytest.raises(BuildError, match=r"failed \(.*error.*\)$"):
        load_library(source, [])
    assert [path for path in engine_cache().iterdir() if path.suffix != ".lock"] == []


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(library, "_library_or_cause", library._library_or_cause.__wrapped__)
    choice._warn_once.cache_clear()


def engine_name(engine="auto", dtype=torch.float32):
    return choice.choose_engine(random_network(SMALL).to(dtype), GraphSettings(), engine).name


def test_without_a_compiler_pytorch_works_and_one_line_says_so(no_compiler, caplog):
    with caplog.at_level(logging.WARNING):
        assert [engine_name(), engine_name()] == ["torch", "torch"]
    (line,) = caplog.messages
    assert "PyTorch" in line and "no-such-compiler" in line
    with pytest.raises(eform.InputError, match="no-such-compiler"):
        engine_name("native")


def test_a_setting_forces_either_engine(monkeypatch):
    assert engine_name() == "native"
    assert engine_name("torch") == engine_name(dtype=torch.float64) == "torch"
    with pytest.raises(eform.InputError, match="float32"):
        engine_name("native", torch.float64)
    with pytest.raises(eform.InputError, match="auto, native or torch"):
        engine_name("fast")
    monkeypatch.setenv("EFORM_ENGINE", "torch")
    assert (engine_name(), engine_name("native")) == ("torch", "native")
