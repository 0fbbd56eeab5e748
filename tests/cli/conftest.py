import pytest

from eform.cli.main import run


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(name, *arguments):
        return run(name, list(map(str, arguments))), *capsys.readouterr()

    return command
