"""What programs for the first release call, and eform itself no longer does."""

import gemmi
import numpy as np
import pytest
import torch
from ase.build import bulk
from support import read_csv, salt

import eform
from eform.crystal.files.cif_symmetry import candidate_operations, expand
from eform.crystal.graph import build_graph
from eform.crystal.record import as_crystal
from eform.data.graph_cache import GraphCache
from eform.data.table import CrystalTable, Row
from eform.inference.calculator import crystal_results
from eform.inference.hull import Hull
from eform.inference.relaxation import RelaxSettings
from eform.inference.screening import screen
from eform.model.forces import respond
from eform.reports.screen import write_results
from eform.training.losses import energy_error, spring_errors
from eform.training.start import cached_predictions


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


def test_sites_expand_by_a_blocks_operations():
    block = gemmi.cif.read_string("data_a\n_space_group_name_H-M_alt 'F m -3 m'").sole_block()
    (operations,) = candidate_operations(block, [5.6] * 3 + [90] * 3).values()
    atoms = expand(
        np.array([11, 17]), np.array([[0, 0, 0], [0.5] * 3]), 5.6 * np.eye(3), operations
    )
    assert (len(operations), atoms.get_chemical_formula()) == (192, "Cl4Na4")


def test_cached_predictions_and_the_losses(calculator, tmp_path):
    model, crystal = calculator.predictor.model, as_crystal(salt())
    (energy,) = calculator.predictor.predict([crystal])
    CrystalTable.from_rows([Row("a", crystal, 0.0, -1)]).save(tmp_path)
    graphs = GraphCache(tmp_path, model.graph, 0.01)
    assert cached_predictions(model.network, graphs, np.arange(1)) == pytest.approx(
        energy, abs=1e-4
    )

    graph = build_graph([crystal], model.graph)
    response = respond(model.network, graph)
    graph.label, graph.forces = torch.tensor([energy + 0.25]), response.forces + 0.5
    graph.virial = response.virial / len(crystal) + 0.125
    assert energy_error(response.energies, graph).item() == pytest.approx(0.25, abs=1e-4)
    errors = {name: error.item() for name, error in spring_errors(response, graph).items()}
    assert errors == pytest.approx({"energy": 0.25, "force": 0.5, "virial": 0.125}, abs=1e-4)
