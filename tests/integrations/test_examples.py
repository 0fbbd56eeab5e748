"""The manual's simulations give roughly the right physics."""

import re

import numpy as np
import pytest
from support import ROOT


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    def run(page, *headings):
        text = (ROOT / "docs" / "how-to" / page).read_text(encoding="utf-8")
        sections = [one for one in text.split("\n## ") if one.startswith(headings or "")]
        names = {}
        for example in re.findall(r"```python\n(.*?)```", "".join(sections), re.DOTALL):
            exec(example, names)
        return names

    monkeypatch.chdir(tmp_path)
    return run


def test_ase(run_examples, tmp_path):
    names = run_examples("simulations.md")
    assert 11 < names["volume"] < 13
    assert 90 < names["bulk_modulus"] < 200
    assert 0.4 < names["vacancy_energy"] < 2
    assert 0.2 < names["barrier"] < 1.5
    assert 250 < names["hot"].get_temperature() < 1100
    assert 6 < names["spacing"] < 7
    assert not list(tmp_path.iterdir())


def test_matcalc_and_phono3py(run_examples, tmp_path):
    names = run_examples("other-programs.md", "matcalc", "phono3py")
    assert 110 < names["elastic"]["bulk_modulus_vrh"] < 180
    assert np.abs(names["frequencies"][0]).max() < 0.1 and 5 < names["frequencies"][1].max() < 10
    assert 22 < names["heat_capacity"] < 25
    assert 15 < names["conductivity"] < 100
    assert not list(tmp_path.iterdir())


def test_atomate2(run_examples):
    pytest.importorskip("atomate2")
    output = run_examples("other-programs.md", "atomate2")["output"]
    assert output.energy_per_atom == pytest.approx(-2.83, abs=0.15)
    assert output.structure.lattice.a == pytest.approx(4.15, rel=0.02)


def test_torchsim(run_examples):
    pytest.importorskip("torch_sim")
    volumes = run_examples("other-programs.md", "TorchSim")["volumes"]
    assert volumes == pytest.approx([3.62**3 / 4, 4.25**3 / 4], rel=0.04)
