"""Each way to install eform. They compile it and reach the package index: `make test-install`."""

import os
import subprocess
import sys
import tarfile
import zipfile

import pytest
from support import ROOT

PREDICT = """
import sys, eform
from ase.build import bulk
from eform.defaults import CONF
from eform.integrations.lammps.plugin import ENGINE

model = eform.load()
print(model.predict([bulk("MgO", "rocksalt", 4.25)])[0], model.engine, "torch" in sys.modules)
for path in (eform.__file__, CONF / "train.yaml", ENGINE / "lammps/pair_eform.cpp"):
    assert str(path).startswith(sys.argv[1]) and open(path)
"""


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], check=True, text=True, **options)


def engine_after_installing(what, folder, **environment):
    install = ("-m", "pip", "install", "--quiet", "--no-deps", "--target", folder, what)
    python(*install, env=os.environ | environment)
    bare = {"PATH": "", "PYTHONPATH": str(folder), "HOME": str(folder)}
    ended = python("-c", PREDICT, folder, env=bare, cwd=folder, capture_output=True)
    energy, engine, has_torch = ended.stdout.split()
    assert float(energy) == pytest.approx(-3.05, abs=0.05)
    assert has_torch == str(engine == "torch")
    assert ("install eform again" in ended.stderr) == (engine == "torch")
    return engine


def test_a_wheel_built_from_the_sdist_needs_no_compiler(tmp_path):
    python("-m", "build", "--outdir", tmp_path, ROOT)
    (sdist,), (wheel,) = tmp_path.glob("*.tar.gz"), tmp_path.glob("*-py3-none-*.whl")
    with tarfile.open(sdist) as sources, zipfile.ZipFile(wheel) as built:
        assert not [name for name in sources.getnames() if name.split("/")[1] == "labels"]
        assert not [name for name in sources.getnames() if "libeform" in name]
        assert {name.split("/")[0].split("-")[0] for name in built.namelist()} == {"eform"}
    assert engine_after_installing(wheel, tmp_path / "installed") == "native"


def test_an_install_from_a_git_url_builds_the_engine(tmp_path):
    assert engine_after_installing(f"git+{ROOT.as_uri()}", tmp_path) == "native"


def test_an_install_without_a_compiler_leaves_the_work_to_pytorch(tmp_path):
    assert engine_after_installing(ROOT, tmp_path, CXX="no-such-compiler") == "torch"
