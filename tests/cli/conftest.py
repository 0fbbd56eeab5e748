import ase.io
import pytest
from support import toy_rows

from eform.cli.main import run
from eform.screening import job


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(name, *arguments):
        return run(name, list(map(str, arguments))), *capsys.readouterr()

    return command


@pytest.fixture
def candidates(command, monkeypatch):
    """Ten rock salts, in five shards."""
    ase.io.write("in.extxyz", [row["atoms"] for row in toy_rows(10)])
    monkeypatch.setattr(job, "SHARD_ATOMS", 4)


@pytest.fixture
def assessed(monkeypatch):
    """The structures that this process assesses from now on."""
    seen, real = [], job.relax_all
    monkeypatch.setattr(job, "relax_all", lambda *given: seen.extend(given[1]) or real(*given))
    return seen
