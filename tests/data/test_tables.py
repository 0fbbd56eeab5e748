import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from eform.data.id_prop import read_id_prop
from eform.data.parquet import read_parquet
from eform.errors import InputError

ROWS = "LiF,-3.2\nKF,-2.9\n"


def listed(folder, text):
    for name in ("LiF.cif", "LiF.res", "KF.vasp"):
        (folder / name).touch()
    (folder / "id_prop.csv").write_text(text)
    return [(row.path.name, row.label) for row in read_id_prop(folder, "e_form")[1]]


@pytest.mark.parametrize(
    "title",
    ["# PBE energies", "Set 2", "Salts,,", "LiF, KF and others", "# a; b\n\n% cutoff, 520", "x\ty"],
)
@pytest.mark.parametrize("header", ["id,e_form\n", "id,e_form\n# eV/atom\n", "# id,e_form\n"])
@pytest.mark.parametrize("separator", ",;\t")
def test_a_title_or_comment_changes_nothing(tmp_path, title, header, separator):
    text = f"{title}\n{header}{ROWS}# NaF,-3.0\n".replace(",", separator)
    assert listed(tmp_path, text) == [("LiF.cif", -3.2), ("KF.vasp", -2.9)]


@pytest.mark.parametrize("head", ["Energies of 2 salts\n", "# cutoff,520\n", "Salts\nsalt,dH\n"])
def test_a_title_needs_no_known_header(tmp_path, head):
    assert listed(tmp_path, head + ROWS) == [("LiF.cif", -3.2), ("KF.vasp", -2.9)]


@pytest.mark.parametrize("head", ["", "# title\n", "Title\nid,e_form\n"])
@pytest.mark.parametrize(("row", "cause"), [("NaF,-3", "no structure file"), ("KF,n/a", "number")])
def test_a_faulty_first_row_is_never_taken_for_a_title(tmp_path, head, row, cause):
    with pytest.raises(InputError, match=cause):
        listed(tmp_path, f"{head}{row}\nLiF,-3.2\n")


@pytest.mark.parametrize("header", ["id,file,e_form", "formula,mpid,gap"])
def test_the_ids_are_the_column_that_names_files(tmp_path, header):
    text = f"{header}\nx,LiF,-3.2\ny,KF,-2.9\n"
    assert listed(tmp_path, text) == [("LiF.cif", -3.2), ("KF.vasp", -2.9)]


@pytest.mark.parametrize("rows", ["LiF,,2\nKF,1.5,4", "LiF,True,2\nKF,False,4"])
def test_a_column_of_classes_or_with_a_gap_is_no_remark(tmp_path, rows):
    with pytest.raises(InputError, match="target is ambiguous"):
        listed(tmp_path, f"id,metal,sites\n{rows}\n")


def test_an_accent_matches_as_macos_stores_it(tmp_path):
    (tmp_path / "Re\u0301f.cif").touch()
    assert listed(tmp_path, "R\xe9f,-1\n") == [("Re\u0301f.cif", -1)]


def test_a_header_alone_is_refused(tmp_path):
    with pytest.raises(InputError, match="no rows"):
        listed(tmp_path, "id,e_form\n")


def test_the_label_picks_a_parquet_column(tmp_path):
    row = {"lattice": [3, 0, 0, 0, 3, 0, 0, 0, 3], "numbers": [29], "frac_coords": [0, 0, 0]}
    pq.write_table(pa.Table.from_pylist([row | {"e_form": -1, "Gap": 2}]), path := tmp_path / "a")
    assert [next(read_parquet(path, label)).label for label in ("e_form", "gap")] == [-1, 2]
    with pytest.raises(InputError, match=r"no column bulk.*e_form, Gap"):
        next(read_parquet(path, "bulk"))


@pytest.mark.parametrize(
    ("given", "forces"),
    [([1, 2, 3], [[1, 2, 3]]), ([[1, 2, 3]], [[1, 2, 3]]), (None, None), ("converged", None)],
)
def test_a_parquet_file_keeps_its_forces(tmp_path, given, forces):
    row = {"lattice": [3, 0, 0, 0, 3, 0, 0, 0, 3], "numbers": [29], "frac_coords": [0, 0, 0]}
    table = pa.Table.from_pylist([row | {"e_form": -1, "forces": given}])
    pq.write_table(table, tmp_path / "a")
    (read,) = read_parquet(tmp_path / "a")
    assert (read.forces if forces is None else read.forces.tolist()) == forces


def test_a_lone_quotation_mark_loses_no_row(tmp_path):
    text = 'id,e_form\n# target,"2 inch\nLiF,-3.2\n# film,"3 inch\nKF,-2.9\n'
    assert listed(tmp_path, text) == [("LiF.cif", -3.2), ("KF.vasp", -2.9)]
    with pytest.raises(InputError, match="near line 2 is never closed"):
        listed(tmp_path, 'id,e_form,note\nLiF,-3.2,"as grown\nKF,-2.9,\n')
