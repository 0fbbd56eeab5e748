"""A reference from the Materials Project, on an imitation of its service."""

import shutil

import pytest
from materials_project_mock import DATABASE, materials_project
from pymatgen.analysis.phase_diagram import PhaseDiagram
from references import SYSTEMS, level
from support import FIXTURES

from eform import InputError
from eform.thermo.references.sources import open_reference

pytestmark = pytest.mark.filterwarnings("ignore", "error::UserWarning:eform")


def thermo_documents(entries):
    return [
        {
            "material_id": entry.entry_id,
            "chemsys": entry.composition.chemical_system,
            "thermo_type": "GGA_GGA+U",
            "deprecated": False,
            "energy_type": entry.parameters["run_type"],
            "entries": {entry.parameters["run_type"]: entry.as_dict()},
        }
        for entry in entries
    ]


def test_the_materials_project_is_asked_once_for_each_system(monkeypatch, empty_cache, corrected):
    expected = PhaseDiagram(corrected).get_form_energy_per_atom(corrected[2])
    documents = thermo_documents(corrected)
    documents.append(documents[2] | {"material_id": "mp-7", "deprecated": True})
    with materials_project(monkeypatch, thermo=documents) as service:
        reference = open_reference("mp", "mp2020", [(11, 17)])
        assert level(reference) == pytest.approx(expected)
        assert sorted(reference.ids) == ["mp-1", "mp-2", "mp-3"]
        assert DATABASE in reference.name
        service.requests.clear()
        open_reference("mp", "mp2020", SYSTEMS)
        assert "Fe-O" in service.requests[0] and "Na" not in "".join(service.requests)
        service.requests.clear()
        monkeypatch.delenv("MP_API_KEY")
        assert len(open_reference("mp", "total", SYSTEMS).ids) == 6
        assert not service.requests
        with pytest.raises(InputError, match="MP_API_KEY"):
            open_reference("mp", "mp2020", [(3, 8)])


def test_a_frozen_query_opens(empty_cache):
    stored = FIXTURES / "format_1" / "materials_project_systems"
    shutil.copytree(stored, empty_cache / "materials_project" / "systems")
    reference = open_reference("mp", "mp2020", [(11, 17)])
    assert level(reference) == pytest.approx(-3.4 + (1.4 + 1.9 - 0.614) / 2)
