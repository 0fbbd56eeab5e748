"""What programs for the first release call, and eform itself no longer does."""

import pytest
from ase.build import bulk
from support import read_csv, salt

import eform
from eform.crystal.record import as_crystal
from eform.data.table import CrystalTable, Row
from eform.inference.calculator import crystal_results
from eform.inference.hull import Hull
from eform.inference.relaxation import RelaxSettings
from eform.inference.screening import screen
from eform.reports.screen import write_results


@pytest.fixture(scope="module")
def calculator():
    return eform.Calculator("matbench")


def test_results_from_nodes_are_the_calculators(calculator):
    starts, predictor = [salt(), bulk("MgO", "rocksalt", 4.4)], calculator.predictor
    starts[0].rattle(0.05)
    crystals = [as_crystal(atoms) for atoms in starts]
    found = crystal_results(predictor, crystals, map(predictor.nodes, crystals))
    for atoms, results in zip(starts, found, strict=True):
        for name in ("energy", "forces", "stress"):
            assert results[name] == pytest.approx(calculator.get_property(name, atoms), abs=1e-3)


@pytest.mark.parametrize("relax", [None, RelaxSettings(steps=2)])
def test_the_bare_loop_and_its_writer_give_a_table(calculator, tmp_path, relax):
    hull = Hull(CrystalTable.from_rows([Row("copper", as_crystal(bulk("Cu")), -0.1)]))
    outcomes = dict(screen(calculator.predictor, hull, [bulk("Ar"), bulk("Cu", a=3.9)], relax))
    assert isinstance(outcomes[0], eform.UnsupportedElementError)
    write_results(tmp_path, [("mine", outcomes[1])], [("argon", "unknown")], hull, "toy", None)
    (row,) = read_csv(tmp_path / "screen.csv")
    assert float(row["hull_distance"]) == pytest.approx(outcomes[1].e_form + 0.1, abs=1e-6)
    assert (row["converged"], (tmp_path / "relaxed.extxyz").exists()) == (
        ("False", True) if relax else ("", False)
    )
