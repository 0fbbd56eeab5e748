"""A reference from pymatgen's entries."""

import gzip
import json

import numpy as np
import pytest
from pymatgen.analysis.compatibility import (
    ComputedEntry,
)
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from references import SALT, SYSTEMS, crystal, level, raw_entries

from eform import InputError
from eform.potential.scales import convert
from eform.thermo.hull import Hull
from eform.thermo.references.sources import open_reference

pytestmark = pytest.mark.filterwarnings("ignore", "error::UserWarning:eform")


def test_rows_can_be_taken_out_of_an_open_reference(corrected):
    blank = ComputedEntry("Fe2O3", -33, parameters={"run_type": "GGA"}, entry_id="plain")
    reference = open_reference([*corrected, blank], "mp2020")
    fewer = open_reference(reference.without(np.arange(7) == 2), "mp2020")
    assert (level(fewer), fewer.rows_like(SALT), fewer.crystal(4).formula) == (0, [], "FeO")
    assert list(fewer.sizes) == [1, 1, 1, 1, 2, 0]
    assert "plain is GGA, where" in Hull(fewer).stability(crystal("FeO"), -1).no_rank


def test_entries_give_pymatgens_hull_however_they_are_held(tmp_path, corrected):
    diagram, records = PhaseDiagram(corrected), [entry.as_dict() for entry in corrected]
    records[2]["energy_adjustments"][0]["uncertainty_per_atom"] = float("nan")
    (tmp_path / "list.json").write_text(json.dumps(records), encoding="utf-16")
    (tmp_path / "set.json.gz").write_bytes(gzip.compress(json.dumps({"entries": records}).encode()))
    (tmp_path / "lines.jsonl").write_text("\n".join(map(json.dumps, records)))
    (tmp_path / "array.jsonl").write_text(json.dumps(records, indent=1))
    half_raw = [*corrected[:5], raw_entries()[5]]
    for held in (*tmp_path.iterdir(), corrected, diagram, raw_entries(), half_raw):
        reference = open_reference(held, "mp2020", SYSTEMS)
        for entry in (corrected[2], corrected[5]):
            expected = diagram.get_form_energy_per_atom(entry)
            assert level(reference, entry.reduced_formula) == pytest.approx(expected)
        (row,) = reference.rows_like(SALT)
        assert (reference.ids[row], len(reference.crystal(row))) == ("mp-3", 2)
    today = diagram.get_form_energy_per_atom(corrected[2])
    older = convert(today, SALT, "mp2020", "mp2019")
    assert level(open_reference(corrected, "mp2019", SYSTEMS)) == pytest.approx(older)
    hull = Hull(open_reference(corrected, "total", SYSTEMS))
    assert hull.stability(SALT, -3.4).distance == pytest.approx(0)


def test_another_functional_is_refused_unless_its_material_has_a_gga_entry_too(corrected):
    def scan(name):
        return ComputedEntry("NaCl", -20, parameters={"run_type": "r2SCAN"}, entry_id=name)

    assert len(open_reference([*corrected, scan("mp-3-r2SCAN")], "mp2020").ids) == len(corrected)
    for name in ("mp-9-r2SCAN", None):
        with pytest.raises(InputError, match=r"are R2SCAN.*thermo_types"):
            open_reference([*corrected, scan(name)], "mp2020")


def test_an_entry_with_another_u_is_a_missing_rival(corrected):
    parameters = {"run_type": "GGA+U", "hubbards": {"Fe": 4.0, "O": 0}}
    reference = open_reference([*corrected, ComputedEntry("Fe2O3", -34, parameters=parameters)])
    assert "has U = {'Fe': 4.0}" in Hull(reference).stability(crystal("FeO"), -1).no_rank


def test_bare_entries_are_taken_as_a_phase_diagram_takes_them():
    totals = [PDEntry("Na", -1), PDEntry("Cl2", -4), PDEntry("Na2Cl2", -14)]
    for entries in (totals, [PDEntry("NaCl", -4)]):
        assert level(open_reference(entries, reference_scale="mp2019")) == pytest.approx(-2)
        with pytest.raises(InputError, match="states no energy scale"):
            open_reference(entries)
    with pytest.raises(InputError, match="need an entry of pure Cl"):
        open_reference(totals[::2], reference_scale="mp2019")


@pytest.mark.parametrize("text", ["[" * 200_000, '[{"energy": 1, "compo', "[]", "[1, 2]"])
def test_damaged_json_gets_one_line(tmp_path, text):
    (tmp_path / "entries.json").write_text(text)
    with pytest.raises(InputError, match=r"entries.json: it (is truncated|holds neither)"):
        open_reference(tmp_path / "entries.json")
