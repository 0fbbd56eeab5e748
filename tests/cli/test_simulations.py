"""The examples of docs/how-to/simulations.md run, and give copper's properties roughly."""

import re

import numpy as np
import pytest
from support import ROOT


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "how-to" / "simulations.md").read_text(encoding="utf-8")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert 11 < names["volume"] < 13
    assert 90 < names["bulk_modulus"] < 200
    assert names["elastic"]["bulk_modulus_vrh"] == pytest.approx(names["bulk_modulus"], rel=0.25)
    assert np.abs(names["frequencies"][0]).max() < 0.1 and 5 < names["frequencies"][1].max() < 10
    assert 22 < names["heat_capacity"] < 25
    assert 0.4 < names["vacancy_energy"] < 2
    assert 0.2 < names["barrier"] < 1.5
    assert 250 < names["hot"].get_temperature() < 1100
    assert not list(tmp_path.iterdir())
