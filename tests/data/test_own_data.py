import ase.io
import pytest
from ase.build import bulk
from support import toy_rows, write_parquet

from eform import InputError
from eform.data.sources import DataSettings, open_data


def table_of(path, **options):
    return open_data(DataSettings("file", str(path), **options)).table


@pytest.fixture
def folder(tmp_path):
    ase.io.write(tmp_path / "007.cif", bulk("Cu"))
    ase.io.write(tmp_path / "mp-2.vasp", bulk("Si"))
    return tmp_path


@pytest.mark.parametrize(
    "content",
    [
        b"007,-1.5\nmp-2,0.25\n",
        b"id,target\n007.cif,-1.5\nmp-2.vasp,0.25",
        b"\xef\xbb\xbf007,-1.5\r\n\r\nmp-2, 0.25\r\n,\r\n",
        b"sep=;\nid;e_form\n007;-1,5\nmp-2;0,25\n",
        "007\t-1.5\nMP-2\t0.25\n".encode("utf-16"),
        b"007   -1.5\nmp-2  2.5e-1\n",
        b',id,gap,e_form\n0,"007",3,-1.5\n1,mp-2,1,0.25\n',
        b",id,e_form\n,007,-1.5\n,mp-2,0.25\n",
        b"E_FORM,ID\n-1.5,007\n0.25,mp-2\n",
    ],
)
def test_id_prop_as_people_keep_it(folder, content):
    (folder / "id_prop.csv").write_bytes(content)
    table = table_of(folder)
    assert table.labels.tolist() == [-1.5, 0.25]
    assert [table.crystal(row).formula for row in (0, 1)] == ["Cu", "Si"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("007,1\nmp-3,2\n", r"row 2 \(mp-3\): no structure file"),
        ("mp-3,1\n007,2\n", r"row 1 \(mp-3\): no structure file"),
        ("007,1\n\n007.cif,2\n", "row 3 .* repeats the id of row 1"),
        ("007,nan\nmp-2,2\n", "row 1 .* not a number"),
        ("007,1,2\n", "row 1 .* ambiguous"),
        ("id,a,b\n007,1,2\n", "columns .* ambiguous"),
        ("007,1\nmp-2,0,25\n", "row 2 has 3 columns"),
        ("id,target\n", "no rows"),
    ],
)
def test_a_bad_id_prop_names_the_row(folder, content, cause):
    (folder / "id_prop.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        table_of(folder)


def test_an_edited_structure_is_read_again(folder):
    (folder / "id_prop.csv").write_text("007,1\n")
    assert table_of(folder).crystal(0).formula == "Cu"
    ase.io.write(folder / "007.cif", bulk("Al"))
    assert table_of(folder).crystal(0).formula == "Al"


def test_extxyz_with_a_named_label(tmp_path):
    rows = toy_rows(6)
    for row in rows:
        row["atoms"].info.update(id=row["id"], dH=row["e_form"], test_fold=row["test_fold"])
    ase.io.write(tmp_path / "a.extxyz", [row["atoms"] for row in rows])
    table = table_of(tmp_path / "a.extxyz", label="dH")
    assert table.labels == pytest.approx([row["e_form"] for row in rows])
    assert (table.ids[5], table.test_fold.tolist()) == ("toy-5", [0, 1, 2, 3, 4, 0])
    with pytest.raises(InputError, match=r"row 1 has no e_form.*dH"):
        table_of(tmp_path / "a.extxyz")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"id": "toy-0"}, "rows 1 and 3 have the same id"),
        ({"e_form": float("nan")}, "row 3 .* not a finite"),
        ({"test_fold": 7}, "row 3 .* test_fold is 7"),
    ],
)
def test_a_bad_parquet_row_is_named(tmp_path, change, cause):
    rows = toy_rows(4)
    rows[2] |= change
    with pytest.raises(InputError, match=cause):
        table_of(write_parquet(tmp_path / "a.parquet", rows))
