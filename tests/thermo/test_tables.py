"""A reference from a table of formulas and energies."""

import pandas as pd
import pytest
from references import SALT, SYSTEMS, crystal, level

from eform import InputError
from eform.thermo.hull import Hull
from eform.thermo.references.sources import open_reference

pytestmark = pytest.mark.filterwarnings("ignore", "error::UserWarning:eform")


@pytest.mark.parametrize(
    "content",
    [
        b"formula,e_form\nNaCl,-2.1\nNa,0\n",
        b"NaCl,-2.1\nNa,0\n",
        b"# formula energy\nNa4Cl4   -2.1\n\n",
        b"My formula, and energy\n,Formula,Energy,band_gap\n0,Na1 Cl1,-2.1,5\n1,K3Cl,,0\n",
        "\ufeffsep=;\r\nComposition;Formation energy (eV/atom)\r\nNa₂Cl₂;−2,1\r\n;\r\n".encode(),
        "pretty_formula\tformation_energy_per_atom\nNa0.5Cl0.5\t-2.1\n".encode("utf-16"),
        b'"formula","e_form (eV/f.u.)"\n"(NaCl)2","-8.4"\n',
    ],
)
def test_a_table_as_people_save_it(tmp_path, content):
    (tmp_path / "known.CSV").write_bytes(content)
    reference = open_reference(tmp_path / "known.CSV", "mp2019", SYSTEMS, reference_scale="mp2019")
    assert level(reference) == pytest.approx(-2.1)
    assert reference.rows_like(SALT) == [0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("formula,e_form\nNaCl,-2\nsalt,-2\n", "row 3: 'salt' is not a chemical formula"),
        ("formula,e_form\nXx2O,-2\n", "row 2: 'Xx2O' is not a chemical formula"),
        ("formula,e_form\nNaCl,low\n", "row 2: the energy 'low' is not a number"),
        ("formula,e_form\nNaCl,-2,1\n", "row 2: it has 3 columns"),
        ("formula,e_form\nNa99999999999Cl,-2\n", "row 2: a formula must hold"),
        ("formula,gap\nNaCl,5\n", "--label"),
        ("formula,e_form (kJ/mol)\nNaCl,-4\n", "must be in eV/atom"),
        ("formula,energy\nNaCl,-3.4\nNa,-1.3\n", "Na has -1.3.*--reference-scale total"),
        ("formula,e_form\nAl2O3,-17.1\n", "no formation energy"),
        ("formula,e_form,scale\nNaCl,-2,mp2019\nKCl,-2,mp2020\n", "mixes the scales"),
        ("formula,e_form\n", "no rows"),
    ],
)
def test_a_bad_table_names_its_file_and_fault(tmp_path, text, cause):
    (tmp_path / "known.csv").write_text(text)
    with pytest.raises(InputError, match=f"known.csv: .*{cause}"):
        open_reference(tmp_path / "known.csv", reference_scale="mp2019")


@pytest.mark.parametrize("blank", ["", "NaN", "#N/A", "-"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_blank_energy_is_a_missing_rival_wherever_its_row_stands(tmp_path, blank, order):
    rows = [f"NaCl,{blank}", "Na3Cl,-0.5", "KCl,-2.2"][::order]
    (path := tmp_path / "known.csv").write_text("\n".join(["formula,e_form_mp2020", *rows]))
    hull = Hull(open_reference(path, "mp2020"))
    assert hull.stability(SALT, -1.95).no_rank == "its rival NaCl has no energy"
    assert hull.stability(crystal("KCl"), -2.1).distance == pytest.approx(0.1)


def test_only_the_gga_rows_of_an_export_are_on_mp2020():
    rows = [
        ("mp-1", "NaCl", -2.1, "GGA_GGA+U"),
        ("mp-1", "NaCl", -2.5, "R2SCAN"),
        ("mp-2", "KCl", -2.0, "GGA_GGA+U"),
        ("mp-3", "KCl", -2.3, "GGA_GGA+U_R2SCAN"),
    ]
    columns = ["material_id", "formula_pretty", "formation_energy_per_atom", "thermo_type"]
    export = pd.DataFrame(rows, columns=columns)
    reference = open_reference(export, "mp2020")
    assert level(reference) == pytest.approx(-2.1)
    assert "mp-3 is GGA_GGA+U_R2SCAN" in Hull(reference).stability(crystal("KCl"), -2).no_rank
    for table in (export[columns[:3]], export.assign(thermo_type="r2SCAN")):
        with pytest.raises(InputError, match="thermo_types"):
            open_reference(table, "mp2020")
