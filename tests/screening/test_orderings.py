import numpy as np
import pytest
from pymatgen.core import Lattice, Structure
from support import ROOT, read_csv

import eform
from eform import InputError
from eform.cli.main import run
from eform.screening.search.orderings import QUASIRANDOM, Disordered
from eform.structure.neighbors import pairs_within
from eform.structure.record import as_crystal


def fcc(**shares):
    return Structure.from_spacegroup(225, Lattice.cubic(3.8), [shares], [[0, 0, 0]])


def rock_salt(cations, anions):
    sites = [[0, 0, 0], [0.5, 0.5, 0.5]]
    return Structure.from_spacegroup(225, Lattice.cubic(5.9), [cations, anions], sites)


@pytest.fixture(autouse=True)
def short_annealing(monkeypatch):
    monkeypatch.setattr("eform.screening.search.quasirandom.STEPS", 600)


@pytest.mark.parametrize(("gold", "count"), [(1 / 2, 2), (1 / 3, 3), (1 / 4, 7), (2 / 5, 9)])
def test_the_orderings_of_fcc_are_those_that_hart_and_forcade_count(gold, count):
    starts, rounding = Disordered(fcc(Au=gold, Cu=1 - gold)).starts(1, 0)
    assert (len(starts), rounding) == (count + 1, "")
    assert [np.mean(atoms.numbers == 79) for _, atoms in starts] == pytest.approx(
        [gold] * (count + 1)
    )


def test_the_quasirandom_cell_has_a_random_alloy_s_neighbours():
    origin, atoms = Disordered(fcc(Au=0.5, Cu=0.5)).starts(1, 0)[0][-1]
    pairs = pairs_within(as_crystal(atoms), 3.0)
    unlike = np.mean(atoms.numbers[pairs.receiver] != atoms.numbers[pairs.sender])
    assert (origin, len(atoms), unlike) == (QUASIRANDOM, 32, pytest.approx(0.5, abs=0.011))


def test_vacancies_and_two_mixed_sites_keep_their_shares():
    starts, _ = Disordered(rock_salt({"Na": 0.5}, {"Cl": 0.5, "Br": 0.5})).starts(1, 0)
    assert {as_crystal(atoms).formula for _, atoms in starts} == {"NaBrCl"}


def test_rounding_is_said_and_loses_no_dopant():
    assert Disordered(fcc(Au=0.47, Cu=0.53)).starts(1, 0)[1].endswith("Au 0.47 to 1/2")
    starts, _ = Disordered(fcc(Au=0.115, Cu=0.885)).starts(1, 0)
    assert np.mean(starts[0][1].numbers == 79) == pytest.approx(1 / 9)


def test_vacancies_are_filled_only_where_they_are_a_refinement_s_noise():
    assert Disordered(fcc(Cu=0.998)).starts(1, 0)[1].endswith("Cu 0.998 to 1/1")
    assert Disordered(fcc(Cu=0.99)).starts(1, 0)[1].endswith("Cu 0.99 to 1/1")
    alike = rock_salt({"Na": 0.5, "K": 0.5}, {"Cl": 0.985})
    assert Disordered(alike).starts(1, 0)[1].endswith("Cl 0.985 to 2/2")
    unlike = rock_salt({"Li": 0.495, "Ni": 0.5}, {"O": 0.995})
    assert Disordered(unlike).starts(1, 0)[1].endswith("O 0.995 to 2/2")
    with pytest.raises(InputError, match="no cell of up to 80 sites"):
        Disordered(rock_salt({"Mg": 0.97, "Li": 0.03}, {"O": 0.985}), 80).starts(1, 0)
    with pytest.raises(InputError, match="too many orderings"):
        Disordered(fcc(Cu=0.96)).starts(0.001, 0)


def test_too_many_orderings_are_refused():
    with pytest.raises(InputError, match="too many orderings"):
        Disordered(fcc(Au=0.21, Cu=0.17, Ag=0.23, Pd=0.09, Pt=0.3)).starts(0.1, 0)


def test_a_sample_of_too_many_orderings_keeps_the_exact_composition():
    sites = [{"Zr": 0.8, "Y": 0.2}, {"O": 0.95}], [[0, 0, 0], [0.25, 0.25, 0.25]]
    zirconia = Disordered(Structure.from_spacegroup(225, Lattice.cubic(5.14), *sites))
    with pytest.raises(InputError, match="--sample"):
        zirconia.starts(0.01, 0)
    starts, rounding = zirconia.starts(0.01, 0, sample=True)
    origins, cells = zip(*starts, strict=True)
    assert origins == (*(f"random ordering {n} of 4" for n in (1, 2, 3, 4)), QUASIRANDOM)
    assert ({as_crystal(atoms).formula for atoms in cells}, rounding) == ({"Y2Zr8O19"}, "")
    assert len({atoms.positions.tobytes() + atoms.numbers.tobytes() for atoms in cells}) == 5
    assert starts == zirconia.starts(0.01, 0, sample=True)[0]


def test_few_orderings_are_never_sampled():
    alloy = Disordered(fcc(Au=0.25, Cu=0.75))
    assert alloy.starts(1, 0, sample=True) == alloy.starts(1, 0)


def test_a_split_site_is_never_filled_twice(capsys):
    sites = [[0, 0, 0], [0.5, 0.5, 0.45], [0.5, 0.5, 0.55]]
    split = Structure(Lattice.cubic(3.4), ["Cl", *[{"Na": 0.25, "K": 0.25}] * 2], sites)
    found = eform.search(split, ROOT / "examples/reference.extxyz", workers=1, steps=5)
    assert set(found["formula"]) == {"KNaCl2"}
    assert QUASIRANDOM not in set(found["origin"])
    assert "no quasirandom cell" in capsys.readouterr().err


def test_no_cell_is_larger_than_was_asked():
    starts, _ = Disordered(fcc(Au=0.25, Cu=0.75), 8).starts(1, 0)
    assert {len(atoms) for _, atoms in starts} == {4, 8}
    with pytest.raises(InputError, match="no cell of up to 2 sites"):
        Disordered(fcc(Au=0.25, Cu=0.75), 2).starts(1, 0)


def test_a_disordered_cif_leads_from_a_refusal_to_its_orderings(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rock_salt({"Na": 0.51, "K": 0.49}, {"Cl": 1}).to("mixed.cif", symprec=0.01)
    assert run("predict", ["mixed.cif"]) == 1
    assert "eform search" in capsys.readouterr().err
    reference = f"--reference={ROOT / 'examples/reference.extxyz'}"
    assert run("search", ["mixed.cif", reference, "--output=out", "--workers=1"]) == 0
    assert "rounded: Na 0.51 to 1/2, K 0.49 to 1/2" in capsys.readouterr().err
    rows = read_csv("out/short_list.csv")
    assert {row["formula"] for row in rows} == {"KNaCl2"}
    assert {row["relaxed_space_group"] for row in rows[:2]} == {"123", "166"}
    assert (float(rows[0]["e_form"]) < float(rows[1]["e_form"]), rows[2]["origin"]) == (
        True,
        QUASIRANDOM,
    )


SPINEL = """data_spinel
_chemical_formula_sum 'Al2 Mg O4'
_cell_length_a 8.08\n_cell_length_b 8.08\n_cell_length_c 8.08
_symmetry_space_group_name_H-M 'F d -3 m'
_cell_angle_alpha 90\n_cell_angle_beta 90\n_cell_angle_gamma 90
loop_
_atom_site_label _atom_site_fract_x _atom_site_fract_y _atom_site_fract_z _atom_site_occupancy
Mg1 0.125 0.125 0.125 0.5
Al1 0.125 0.125 0.125 0.5
Mg2 0.5 0.5 0.5 0.25
Al2 0.5 0.5 0.5 0.75
O1 0.263 0.263 0.263 1
"""


def test_the_origin_of_a_disordered_cif_is_never_guessed(tmp_path):
    path, unstated = tmp_path / "spinel.cif", SPINEL.replace("_chemical_formula_sum", "_name")
    for text in (SPINEL, unstated.replace("-3 m'", "-3 m Z'")):
        path.write_text(text)
        assert Disordered(path).parent.composition.formula == "Mg2 Al4 O8"
    for text, cause in ((unstated, "ambiguous"), (SPINEL.replace("O4", "O4 H"), "its formula is")):
        path.write_text(text)
        with pytest.raises(InputError, match=cause):
            Disordered(path)


def test_a_site_at_a_rounded_third_is_one_site(tmp_path):
    alloy = [{"Mg": 0.5, "Cd": 0.5}], [[1 / 3, 2 / 3, 0.25]]
    path = tmp_path / "alloy.cif"
    Structure.from_spacegroup(194, Lattice.hexagonal(3.1, 5.2), *alloy).to(path, symprec=0.01)
    text = path.read_text()
    assert "0.33333333" in text
    path.write_text(text.replace("0.33333333", "0.333").replace("0.66666667", "0.667"))
    parent = Disordered(path).parent
    assert (len(parent), parent.get_space_group_info(1e-5)[1]) == (2, 194)


def test_a_cif_is_read_as_databases_save_it(tmp_path):
    text, path = (ROOT / "examples/disordered.cif").read_text(), tmp_path / "saved.cif"
    charged = text.replace("Na1 Na", "Na1 Na1+").replace(" 0.5\nK1", " 0.500(12)\nK1")
    path.write_text(f"data_global\n_journal_year 1999\n{charged}", "utf-8-sig", newline="\r\n")
    assert sorted(Disordered(path).mixtures, key=len) == [{17: 1}, {11: 0.5, 19: 0.5}]
    path.write_text(text.replace("K 0 0 0 0.5", "K 0 0 0 0.9"))
    with pytest.raises(InputError, match="ccupanc"):
        Disordered(path)
