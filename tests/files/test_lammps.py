import pytest

from eform.errors import InputError
from eform.io.reader import read_file, read_one

DATA = """title

2 atoms
2 atom types

0 4 xlo xhi
0 4 ylo yhi
0 4 zlo zhi

{}

Atoms # atomic

1 2 0 0 0
2 1 2 2 2
"""
DUMP = """ITEM: TIMESTEP
0
ITEM: NUMBER OF ATOMS
2
ITEM: BOX BOUNDS pp pp pp
0 4
0 4
0 4
ITEM: ATOMS id type {} xs ys zs fx fy fz
2 1 {} 0.5 0.5 0.5 -1 0 0
1 2 {} 0 0 0 1 0 0
"""


@pytest.mark.parametrize(
    "text",
    [
        DATA.format("Masses\n\n1 26.98\n2 55.845"),
        DATA.format("Masses\n\n1 27\n2 56"),
        DATA.format("Masses\n\n1 1.0 # Al\n2 1.0 # Fe"),
        DATA.format("Atom Type Labels\n\n1 Al\n2 Fe"),
        DUMP.format("element", "Al", "Fe"),
        DUMP.format("mass", 26.98, 55.85),
    ],
    ids=range(6),
)
def test_the_elements_come_from_names_or_masses(tmp_path, text):
    (tmp_path / "final").write_text(text)
    atoms = read_one(tmp_path / "final")
    assert (str(atoms.symbols), atoms.positions.tolist()) == ("FeAl", [[0, 0, 0], [2, 2, 2]])


@pytest.mark.parametrize(
    "text",
    [
        DATA.format(""),
        DATA.format("Masses\n\n1 1.0\n2 1.0"),
        DATA.format("Masses\n\n1 27\n2 59"),
        DUMP.format("q", 0, 0),
        DUMP.format("element", "C", "C"),
        DUMP.format("element mass", "C 63.546", "C 63.546").replace("1 2 C", "1 1 C"),
        DUMP.format("element", "C", "C").replace("1 2 C", "1 1 C"),
    ],
    ids=range(7),
)
def test_a_type_is_never_guessed_to_be_an_element(tmp_path, text):
    (tmp_path / "a.data").write_text(text)
    with pytest.raises(InputError, match="does not name its elements"):
        read_one(tmp_path / "a.data")


def test_a_data_file_gives_its_count_of_atoms_and_a_clear_style(tmp_path):
    path, text = tmp_path / "POSCAR.lmp", DATA.format("Masses\n\n1 26.98\n2 55.845")
    charged = text.replace(" # atomic", "").replace("1 2 0", "1 2 1 0")
    path.write_text(charged.replace("2 1 2", "2 1 -1 2"))
    assert str(read_one(path).symbols) == "FeAl"
    for faulty, cause in (
        (charged.replace("2 1 2", "2 1 2 2"), "style is ambiguous"),
        (text + "3 1 1 1 1\n", "counts 2 atoms, but gives 3"),
    ):
        path.write_text(faulty)
        with pytest.raises(InputError, match=cause):
            read_one(path)


def test_real_carbon_is_known_by_its_bonds(tmp_path):
    text = DUMP.format("element", "C", "C").replace("1 2 C", "1 1 C")
    (tmp_path / "a.dump").write_text(text.replace("0.5 0.5 0.5", "0.8 0.8 0.8"))
    assert str(read_one(tmp_path / "a.dump").symbols) == "C2"


def test_a_dump_has_forces_but_no_energy_and_may_be_cut(tmp_path):
    frame = DUMP.format("element", "Al", "Fe")
    (tmp_path / "a.dump").write_text(frame + frame[: frame.rindex("1 2 Fe")])
    whole, cut = read_file(tmp_path / "a.dump")
    assert (whole.atoms.calc, whole.atoms.arrays["forces"][:, 0].tolist()) == (None, [1, -1])
    assert "counts 2 atoms, but gives 1" in str(cut.error)
