import runpy
import shutil
import sys

import pandas as pd
import pytest
from support import FIXTURES, ROOT


def test_each_group_of_rows_is_scored_beside_the_rival(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FIXTURES / "format_1/run", "run")
    rows = pd.read_csv("run/fold_0/predictions.csv").assign(target=0.0, prediction=0.01)
    count, others = len(rows), len(rows) - 2
    rows.loc[:1, "prediction"] = [0.1, -0.3]
    rows.to_csv("run/fold_0/predictions.csv", index=False)
    rows[:1].to_csv("run/fold_0/validation.csv", index=False)
    rows.assign(formula=["N2", "Na"] + ["NaN"] * others).to_csv("run/fold_0/formulas.csv")
    known = {"mbid": rows.id, "rival": 0.02, "geometry": ["new", "old"] + ["old"] * others}
    pd.DataFrame(known).to_parquet("known.parquet")
    options = ["--models", "rival", "--data", "known.parquet", "--output", "scores.csv"]
    monkeypatch.setattr(sys, "argv", ["folds.py", "run", "known.parquet", *options])
    runpy.run_path(str(ROOT / "benchmarks/folds.py"), run_name="__main__")

    table = pd.read_csv("scores.csv").query("fold == 'all'").set_index("group")
    rest = (300 + 10 * others) / (count - 1)
    assert table.eform.to_dict() == pytest.approx(
        {
            "all rows": (400 + 10 * others) / count,
            "without fold 0's validation rows": rest,
            "geometry new": 100,
            "geometry old": rest,
            "single element": 200,
            "single element but H, N, F and Cl": 300,
        },
        abs=1e-3,
    )
    assert "| single element | 2 | 200.00 | 20.00 | +180.00 ±196.00 |" in capsys.readouterr().out
