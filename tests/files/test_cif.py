import gemmi
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.spacegroup import crystal
from hypothesis import given
from hypothesis import strategies as st

from eform.errors import InputError
from eform.io.cif import parse_cif
from eform.io.orbits import expand, parse_operations
from eform.io.reader import read_one

TAGS = ["length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"]
XYZ = "fract_x fract_y fract_z"
BRUCITE = "3.15 3.15 4.77 90 90 120", "P -3 m 1"
HYDROXIDE = "Mg1 0 0 0; O1 0.3333 0.6667 0.22"
CUBE = "3.3 3.3 3.3 90 90 90"
PAIR = "Tl1 0 0 0; Br1 .5 .5 .5"
DENSITY = "_exptl_crystal_density_diffrn"
ROCK_SALT = "4.2 4.2 4.2 90 90 90"
FACES = ["x,y,z", "x+1/2,y+1/2,z", "x+1/2,y,z+1/2", "x,y+1/2,z+1/2"]


def cif(cell, group, sites, extra="", columns=f"label {XYZ}"):
    lines = [f"_cell_{tag} {x}" for tag, x in zip(TAGS, cell.split(), strict=True) if x != "-"]
    lines += [f"_symmetry_space_group_name_H-M '{group}'"] * bool(group)
    lines += [extra, "loop_", *(f"_atom_site_{column}" for column in columns.split())]
    return "\n".join(["", *lines, *sites.split("; "), ""])


def formula(text, units=None):
    return f"_chemical_formula_sum '{text}'\n" + f"_cell_formula_units_Z {units}\n" * bool(units)


def loop(tag, rows):
    return "\n".join(["loop_", tag, *rows, ""])


def assert_same(found, expected):
    assert found.get_chemical_formula() == expected.get_chemical_formula()
    np.testing.assert_allclose(found.cell.cellpar(), expected.cell.cellpar())
    gaps = found.get_scaled_positions()[:, None] - expected.get_scaled_positions()
    nearest = np.abs(gaps - gaps.round()).max(axis=2)
    assert nearest.min(axis=0).max() < 2e-4
    assert (found.numbers[nearest.argmin(axis=0)] == expected.numbers).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (cif(*BRUCITE, HYDROXIDE, formula("H2 Mg O2")), "give MgO2, but its formula is H2MgO2"),
        (cif(*BRUCITE, HYDROXIDE, formula("Mg (O H)2")), "MgO2, but .* H2MgO2"),
        (cif(*BRUCITE, HYDROXIDE + "; H .37 .63 .42", formula("Mg(OH)2")), "H6MgO2, but"),
        (cif(*BRUCITE, HYDROXIDE + "; H .37 .63 .42"), "site H is split"),
        (cif(*BRUCITE, HYDROXIDE.replace("O1", "O-H1")), "no hydrogen"),
        (cif(CUBE, "P 1", PAIR, formula("Tl Br3")), "BrTl, but .* Br3Tl"),
        (cif("5.4 5.4 5.4 90 90 90", "F d -3 m :2", "Si 0 0 0", formula("Si", 8)), "Si16, but"),
        (cif(CUBE, "P 1", PAIR, "_cell_volume 31.1"), "volume of 35.94"),
        (cif("3.3 3.3 3.9 90 90 90", "P 4/m m m", PAIR, "_cell_volume 35.94"), "volume of 42.47"),
        (cif("3.3 3.3 3.9 90 120 90", "P 2/m", PAIR, "_cell_volume 42.47"), "volume of 36.78"),
        (cif(CUBE, "P 1", PAIR, f"_cell_volume 31.1\n{DENSITY} 15.18"), "volume of 35.94"),
        (cif("3.15 3.15 4.77 90 90 90", "P -3 m 1", HYDROXIDE), "contradicts the space group"),
        (cif("5 6 7 90 90 99", "P 21/c", "S .1 .2 .3"), "contradicts the space group"),
        (cif("4 5 4 90 90 90", "F m -3 m", PAIR), "contradicts the space group"),
        (cif("5 6 7 - - -", "P 21/c", "S .1 .2 .3"), "missing .*_cell_angle_beta"),
        (cif("5 - - 90 90 90", "P 4/m m m", PAIR), "a length or an angle is missing"),
        (cif("5 6 7 ? ? ?", "P 1", PAIR), "missing"),
        (cif(*BRUCITE, HYDROXIDE + "; HO1 .3333 .6667 .42"), "HO1 is ambiguous"),
        (cif(*BRUCITE, HYDROXIDE.upper() + "; HO1 .3333 .6667 .42"), "HO1 is ambiguous"),
        (cif("9 9 9 90 90 90", "", "N1 0 0 0; CA1 .16 0 0"), "CA1 is ambiguous"),
        (cif(CUBE, "", "T1 0 0 0; O1 .5 0 0"), "T1' names no known element"),
        (cif(CUBE, "", "Vac 0 0 0; O1 .5 0 0"), "Vac' names no known element"),
        (cif(CUBE, "", PAIR.replace("0 0 0", "? ? ?")), "Tl1 has a value that is not a number"),
        (cif(CUBE, "", PAIR, "_space_group_magn.name_BNS 'P_I m -3 m'"), "magnetic"),
        (cif(CUBE, "", PAIR, loop("_symmetry_equiv_pos_as_xyz", ["x,y,z", "x,x,z"])), "x,x,z"),
        *(
            (cif(CUBE, "", f"M1 '{mix}' 0 0 0", columns=f"label type_symbol {XYZ}"), "M1 is disord")
            for mix in ("0.6K + 0.4Rb", "K0.6Rb0.4", "K/Rb", "Fe,Ni", "FeNi", "Fe2+/Ni2+", "0.9Fe")
        ),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_file_that_contradicts_itself_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_cif(text)


@pytest.mark.parametrize(
    "text",
    [
        cif(CUBE, "P m -3 m", "Tl1 . . .; Br1 1/2 5.0D-1 0.5()"),
        cif(CUBE, "P 1", "Tl 0 0 0; Br 1.65 1.65 1.65", columns="label Cartn_x Cartn_y Cartn_z"),
        cif("3.3 3.3 3.3 ? ? ?", "P m -3 m", PAIR),
        cif("3.3 3.3 3.3 - - -", "", PAIR),
        cif(CUBE, "P m -3 m", "TlA 0 0 0; BrB .5 .5 .5"),
        cif(CUBE, "P m -3 m", "TL1 0 0 0; BR1 .5 .5 .5"),
        cif(CUBE, "P m -3 m", "Tlcub 0 0 0; bromine .5 .5 .5", formula("TLBR")),
        *(cif(CUBE, "P m -3 m", PAIR, formula(*stated)) for stated in [("Br2 Tl2", 1), ("?", 4)]),
        *(cif(CUBE, "P m -3 m", PAIR, formula(text)) for text in ("tlbr", "my sample", "Br1.0 Tl")),
        *(
            cif(CUBE, "P m -3 m", PAIR, fault)
            for fault in (
                "_chemical_name_common thallous bromide",
                "_chemical_formula_sum Br Tl",
                "_publ_section_title 'On salts\nof thallium'",
                "_journal_year 1950\n_journal_year 1951\n_cell_length_a 3.3",
                "_journal_volume\n_cell_volume 0",
                "_cell_volume 31.12",  # as if γ were 120°, which the group rules out
                f"_cell_volume 53.94\n{DENSITY} 13.136(2)",
                "loop_\n_publ_author_name\n_publ_author_address\nA B C",
                "_parent_propagation_vector.kxkykz [0 0 1/2]",
            )
        ),
        cif(CUBE, "P m -3 m", PAIR).replace("'", ""),
        cif(CUBE, "P m -3 m", PAIR).replace("'P", "‘P").replace("m'", "m’"),
        cif(CUBE, "", PAIR, loop("_symmetry_equiv_pos_as_xyz", ["x, y, z", "-x, -y, -z"])),
    ],
    ids=lambda _: "",
)
def test_odd_spellings_give_the_same_crystal(text):
    assert_same(parse_cif(text), bulk("TlBr", "cesiumchloride", 3.3))


@pytest.mark.parametrize(
    ("cell", "short", "other"),
    [
        (CUBE, "F m -3 m", "F 4/m -3 2/m"),
        (CUBE, "P a -3", "P 21/a -3"),
        (CUBE, "F d -3 m :2", "F 41/d -3 2/m (origin choice 2)"),
        (CUBE, "F m -3 m", "Fm3̄m (No. 225)"),
        ("5 6 7 90 90 90", "P n m a", "P 21/n 21/m 21/a"),
        ("5 6 7 90 90 90", "P m m m", "P 2/m 2/m 2/m"),
        ("5 5 7 90 90 90", "P 4/m m m", "P4/m2/m2/m"),
        ("5 5 7 90 90 120", "P 63/m m c", "P 63/m 2/m 2/c"),
        ("5 5 7 90 90 120", "R -3 c", "R -3 2/c"),
        ("5 5 7 90 90 120", "P -3 1 m", "P -3 1 2/m"),
        ("5 6 7 90 99 90", "P 1 21/c 1", "P2(1)/c"),
        ("5 6 7 90 90 99", "P 1 1 21/a", "P 21/a"),
        ("5 6 7 90 90 90.3", "P 1 1 21/n", "P 21/n"),
        ("5 6 7 99 90 90", "P 21/b 1 1", "P 21/b"),
    ],
)
def test_other_names_of_a_group(cell, short, other):
    cell = " ".join(x if float(x) > 10 else str(9 * float(x)) for x in cell.split())
    site = "S .04 .17 .29"
    assert_same(parse_cif(cif(cell, other, site)), parse_cif(cif(cell, short, site)))


@pytest.mark.parametrize(
    ("cell", "group", "expected"),
    [
        ("3.2 3.2 5.2 - - -", "P 63 m c", [3.2, 3.2, 5.2, 90, 90, 120]),
        ("3.2 3.2 5.2 90 90 ?", "R -3 m", [3.2, 3.2, 5.2, 90, 90, 120]),
        ("4.7 4.7 4.7 57 - -", "R -3 m", [4.7, 4.7, 4.7, 57, 57, 57]),
        ("5 6 7 - 99 -", "C 2/m", [5, 6, 7, 90, 99, 90]),
    ],
)
def test_the_group_completes_the_cell(cell, group, expected):
    np.testing.assert_allclose(parse_cif(cif(cell, group, "Bi 0 0 0")).cell.cellpar(), expected)


def test_the_formula_decides_what_a_label_means():
    sites = HYDROXIDE.replace("Mg", "Ho") + "; HO1 .3333 .6667 .42"
    assert parse_cif(cif(*BRUCITE, sites, formula("H2 Ho O2"))).get_chemical_formula() == "H2HoO2"
    sites = "HO1 0 0 0; N1 .5 .5 .5"  # with room for holmium
    assert parse_cif(cif("4.9 4.9 4.9 90 90 90", "F m -3 m", sites)).symbols.formula == "Ho4N4"


@pytest.mark.parametrize("spelling", ["_magn_{}.xyz", ".magn_{}_xyz"])
def test_magnetic_operations_and_centrings_place_atoms(tmp_path, spelling):
    tag = "_space_group_symop" + spelling
    symmetry = loop(tag.format("operation"), ["x,y,z,+1", "-x,-y,-z,-1"])
    symmetry += loop(tag.format("centering"), [f"{shift},-1" for shift in FACES])
    (tmp_path / "a.mcif").write_text(
        "data_a\n" + cif(ROCK_SALT, "", "Ni 0 0 0; O .5 .5 .5", symmetry)
    )
    assert_same(read_one(tmp_path / "a.mcif"), bulk("NiO", "rocksalt", 4.2, cubic=True))


def test_a_magnetic_cell_of_fifths():
    shifts = loop("_space_group_symop_magn_centering.xyz", [f"x,y,z+{n}/5,+1" for n in range(5)])
    assert_same(
        parse_cif(cif("3 3 15 90 90 90", "", "Fe 0 0 0", shifts)), bulk("Fe", "sc", 3) * (1, 1, 5)
    )


def test_a_list_of_every_atom_may_keep_an_old_name_and_an_old_z():
    sites = "; ".join(f"Cu {x}" for x in ("0 0 0", "0 .5 .5", ".5 0 .5", ".5 .5 0"))
    atoms = parse_cif(cif("3.5 3.5 3.9 90 90 90", "F m -3 m", sites, formula("Cu", 3)))
    assert len(atoms) == 4


def test_cartesian_sites_follow_the_files_own_axes():
    matrix = np.roll(np.eye(3), 1, axis=1) / [[3], [4], [5]]
    axes = [
        f"_atom_sites_fract_tran_matrix_{i + 1}{j + 1} {x}" for (i, j), x in np.ndenumerate(matrix)
    ]
    text = cif("3 4 5 90 90 90", "", "K 1 .3 .6", "\n".join(axes), "label Cartn_x Cartn_y Cartn_z")
    assert_same(parse_cif(text), Atoms("K", scaled_positions=[(0.1, 0.15, 0.2)], cell=[3, 4, 5]))


def test_a_repeated_operation_counts_once():
    texts = tuple(f"x+{shift},y,z" for shift in range(1536))
    assert len(parse_operations(texts)) == 1
    sites = "; ".join(f"C {index / 2000} 0 0" for index in range(0, 2000, 4))
    text = cif("900 9 9 90 90 90", "", sites, loop("_symmetry_equiv_pos_as_xyz", ["x,y,z"] * 1536))
    assert len(parse_cif(text)) == 500


@given(st.integers(1, 230), st.sampled_from([(0, 0, 0), (0.5, 0, 0.25), (0.031, 0.172, 0.293)]))
def test_orbits_agree_with_ase(number, site):
    cell = [40, 40, 40, 90, 90, 120 if 143 <= number <= 194 else 90]
    expected = crystal("C", [site], spacegroup=number, cellpar=cell)
    operations = expected.info["spacegroup"].get_symop()
    texts = []
    for rotation, shift in operations:
        operation = gemmi.Op()
        operation.rot, operation.tran = (
            (24 * rotation).tolist(),
            np.rint(24 * shift).astype(int).tolist(),
        )
        texts.append(operation.triplet())
    twice = np.array([site, site], dtype=float)
    orbits = expand(np.array([6, 6]), twice, expected.cell.array, parse_operations(tuple(texts)))
    found = Atoms([6] * len(orbits.site), scaled_positions=orbits.fractional, cell=expected.cell)
    assert_same(found, expected)
