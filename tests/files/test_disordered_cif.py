import pytest
from files.test_cif import XYZ, cif, formula

from eform.errors import InputError
from eform.screening.search.disordered_cif import read_disordered

CUBIC = "4 4 4 90 90 90", "P m -3 m"
CATIONS = "K1 0 0 0 .5; Rb1 0 0 0 .5; "
HYDROXIDE = CATIONS + "O1 .5 .5 .5 1; HO1 .5 .5 .26 .16667"
ALLOY = "P 63/m m c", "Mg .3333 .6667 .25 .5; Cd .3333 .6667 .25 .5"


def labelled(cell, group, sites, extra=""):
    return cif(cell, group, sites, extra, f"label {XYZ} occupancy")


def typed(symbol, flag="d"):
    sites = f"M1 '{symbol}' 0 0 0 {flag}; Br1 Br .5 .5 .5 d"
    return cif(*CUBIC, sites, columns=f"label type_symbol {XYZ} calc_flag")


def read(folder, text):
    (folder / "a.cif").write_text(f"data_a{text}")
    return read_disordered(folder / "a.cif")


@pytest.mark.parametrize(
    ("text", "counts", "sites"),
    [
        (labelled(*CUBIC, CATIONS + "BR1 .5 .5 .5 ."), {"K": 0.5, "Rb": 0.5, "Br": 1}, 2),
        (labelled(*CUBIC, "FE1 0 0 0 .5; FE2 0 0 0 .2; NI 0 0 0 .3"), {"Fe": 0.7, "Ni": 0.3}, 1),
        (typed("0.6K + 0.4Rb"), {"K": 0.6, "Rb": 0.4, "Br": 1}, 2),
        (labelled("3 3 5 - - -", *ALLOY), {"Mg": 1, "Cd": 1}, 2),
        (
            labelled("4 4 5 90 90 90", "P 4 m m", "Ti .5 .5 .5377 .5; Zr .5 .5 .538 .5"),
            {"Ti": 0.5, "Zr": 0.5},
            1,
        ),
        (
            labelled(*CUBIC, HYDROXIDE, formula("H K0.5 O Rb0.5")),
            {"K": 0.5, "Rb": 0.5, "O": 1, "H": 1},
            8,
        ),
    ],
    ids=range(6),
)
def test_sites_are_read_as_in_an_ordered_cif(tmp_path, text, counts, sites):
    found = read(tmp_path, text)
    assert found.composition.get_el_amt_dict() == pytest.approx(counts, abs=1e-4)
    assert len(found) == sites


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (labelled(*CUBIC, CATIONS + "OH1 .5 .5 .5 1"), "no hydrogen"),
        (labelled(*CUBIC, HYDROXIDE), "HO1 is ambiguous"),
        (labelled("3 3 5 90 90 90", *ALLOY), "contradicts the space group"),
        (typed("H", "dum"), "M1 is a dummy"),
        (typed("K0.6Rb0.4"), "give each element a row"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_no_site_is_lost_or_guessed(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)
