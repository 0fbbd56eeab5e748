import subprocess
import sys

import ase.io
import pytest
from ase.build import bulk
from support import toy_rows, write_parquet

from eform import InputError
from eform.data.folds import official_test_folds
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
        b"id,,E Form,Remarks\n007,,-1.5,new\nmp-2,,0.25\n",
        b"id,e_form\n007,-1.5\nid,e_form\nmp-2,0.25\n",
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
        ('007,"1,250"\nmp-2,2.5\n', "row 1: the comma in 1,250 may mark thousands"),
        ("id,target\n", "no rows"),
    ],
)
def test_a_bad_id_prop_names_the_row(folder, content, cause):
    (folder / "id_prop.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        table_of(folder)


@pytest.mark.parametrize(
    ("column", "options", "target", "label"),
    [
        ("band_gap", {}, ("band_gap", "", None), 3),
        ("Band gap (eV)", {}, ("Band gap", "eV", None), 3),
        ("Tc", {"unit": "K"}, ("Tc", "K", None), 3),
        ("formation_energy", {}, ("e_form", "eV/atom", "own"), 3),
        ("e_form [meV/atom]", {}, ("e_form", "eV/atom", "own"), 0.003),
        ("energy (eV/atom)", {}, ("e_form", "eV/atom", "own"), 3),
        ("energy", {"per_cell": False}, ("e_form", "eV/atom", "own"), 3),
        ("Total energy", {"label": "Total energy"}, ("energy", "eV/atom", "total"), 1.5),
        ("activation_energy", {"unit": "eV"}, ("activation_energy", "eV", None), 3),
        ("dH (kJ/mol/atom)", {}, ("e_form", "eV/atom", "own"), 0.0310928),
        ("dH (meV/atom)", {"label": "dH"}, ("e_form", "eV/atom", "own"), 0.003),
        ("target (meV/atom)", {}, ("e_form", "eV/atom", "own"), 0.003),
        ("energy (eV/atom)", {"label": "energy"}, ("e_form", "eV/atom", "own"), 3),
        ("Tc (K)", {"label": "Tc"}, ("Tc", "K", None), 3),
        ("energy", {"label": "energy"}, ("energy", "eV/atom", "total"), 1.5),
    ],
)
def test_the_columns_name_says_what_the_label_is(folder, column, options, target, label):
    (folder / "id_prop.csv").write_text(f"id,{column}\nmp-2,3\n")
    data = open_data(DataSettings("file", str(folder), **options))
    assert (data.target.name, data.target.unit, data.target.scale) == target
    assert data.table.labels == pytest.approx([label])


@pytest.mark.parametrize(
    ("column", "remedy"),
    [
        ("total_energy", "per_cell"),
        ("dH (kJ/mol)", "per_cell"),
        ("Tc", "unit"),
        ("y (GPa)", "unit"),
    ],
)
def test_an_ambiguous_column_stops_a_new_run(folder, column, remedy):
    (folder / "id_prop.csv").write_text(f"id,{column}\nmp-2,3\n")
    with pytest.raises(InputError, match=f"data.{remedy}"):
        table_of(folder)
    assert table_of(folder, rules=1).labels == [3]


def test_true_and_false_are_a_class(folder):
    (folder / "id_prop.csv").write_text("id,is_metal\n007,True\nmp-2,FALSE\n")
    rows = [row | {"is_metal": not index} for index, row in enumerate(toy_rows(2))]
    for row in rows:
        row["atoms"].info["is_metal"] = row["is_metal"]
    ase.io.write(folder / "a.extxyz", [row["atoms"] for row in rows])
    for path in (folder, folder / "a.extxyz", write_parquet(folder / "a.parquet", rows)):
        data = open_data(DataSettings("file", str(path), "is_metal"))
        assert (data.is_class, data.target.is_energy) == (True, False)
        assert data.table.labels.tolist() == [1, 0]
    assert not open_data(DataSettings("file", str(folder / "a.parquet"))).is_class


def test_a_stored_run_keeps_its_folds_of_classes_whatever_is_in_the_cache(tmp_path):
    rows = [row | {"metal": index % 3 == 0} for index, row in enumerate(toy_rows(20))]
    for row in rows:
        del row["test_fold"]
    path = write_parquet(tmp_path / "a.parquet", rows)
    new, stored = (table_of(path, label="metal", rules=rules).test_fold for rules in (2, 1))
    assert stored.tolist() == official_test_folds(20).tolist() != new.tolist()


def test_a_data_set_is_opened_without_torch(folder):
    (folder / "id_prop.csv").write_text("007,1\n")
    program = (
        "import sys; from eform.data import label_check, sources as s;"
        "print(len(s.open_data(s.DataSettings('file', sys.argv[1])).table), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, folder]).split() == [
        b"1",
        b"False",
    ]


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
    with pytest.raises(InputError, match=r"row 1: it has no e_form.*dH"):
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


@pytest.mark.parametrize("setting", [{"group": "family"}, {"pressure": "P"}, {"forces_sign": -1}])
def test_a_setting_that_a_table_cannot_obey_is_refused(folder, setting):
    (folder / "id_prop.csv").write_text("id,e_form,family\n007,1,metals\n")
    parquet = write_parquet(folder / "a.parquet", toy_rows(2))
    for path in [parquet] if "forces_sign" in setting else [parquet, folder]:
        with pytest.raises(InputError, match=f"data.{next(iter(setting))} has no effect"):
            table_of(path, **setting)
        assert len(table_of(path, rules=1, **setting)) == len(table_of(path, group="id"))
