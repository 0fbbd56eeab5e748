"""A reference from structures with energies."""

import numpy as np
import pandas as pd
import pytest
from ase.io import write
from references import SALT, level, model_of
from support import salt, toy_rows, write_parquet

from eform import InputError
from eform.data import sources
from eform.data.settings import DataSettings
from eform.potential.named import file_hash
from eform.potential.scales import convert
from eform.thermo.references.sources import open_reference

pytestmark = pytest.mark.filterwarnings("ignore", "error::UserWarning:eform")


@pytest.mark.parametrize("name", ["demo", "mp", "matbench"])
def test_a_folder_with_a_built_in_name_is_never_passed_over(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    write(tmp_path / name / "rock.cif", salt())
    (tmp_path / name / "id_prop.csv").write_text("rock,-2.1\n")
    with pytest.raises(InputError, match=f"write ./{name} .* builtin:{name}"):
        open_reference(name)
    assert level(open_reference(f"./{name}", reference_scale="mp2019")) == pytest.approx(-2.1)
    if name == "demo":
        assert "matcalc" in open_reference("builtin:demo").name


def test_a_data_set_keeps_its_structures_and_a_known_one_is_converted(tmp_path, monkeypatch):
    atoms = salt()
    atoms.info.update(id="rock", e_form=-2.1)
    write(tmp_path / "known.extxyz", atoms)
    write(tmp_path / "rock.cif", atoms)
    (tmp_path / "listed.csv").write_text("id,formula,e_form\nrock,NaCl,-2.1\n")
    for name in ("known.extxyz", "listed.csv"):
        reference = open_reference(tmp_path / name, reference_scale="mp2019")
        assert (level(reference), len(reference.crystal(0))) == (pytest.approx(-2.1), 8)
    path = write_parquet(tmp_path / "toy.parquet", toy_rows(40))
    monkeypatch.setitem(sources.KNOWN_FILES, file_hash(path), "rebuilt Matbench")
    older, today = (open_reference(path, scale, [(11, 17)]) for scale in ("mp2019", "mp2020"))
    assert level(today) == pytest.approx(convert(level(older), SALT, "mp2019", "mp2020"))
    assert np.isfinite(today.energies).sum() == len(today.rows_like(SALT)) < 40


@pytest.mark.parametrize("scale", ["mp2020", "total"])
def test_our_own_outputs_are_taken_on_the_scale_that_they_name(tmp_path, scale):
    atoms, energy = salt(), convert(-2.1, SALT, "mp2019", scale)
    atoms.info.update(e_form=energy, scale=scale)
    write(path := tmp_path / "relaxed.extxyz", atoms)
    table = pd.DataFrame({"formula": ["NaCl"], "e_form": [energy]})
    table.attrs["scale"] = scale
    for held in (path, table, table.assign(scale=scale)):
        assert level(open_reference(held, "mp2019")) == pytest.approx(-2.1)
    atoms.info["scale"] = "mp2019"
    write(path, atoms, append=True)
    with pytest.raises(InputError, match="mixes the scales"):
        open_reference(path)


def test_the_energy_of_a_structure_file_is_the_whole_cells(tmp_path):
    atoms = salt()
    atoms.info["energy"] = 8 * convert(-2.1, SALT, "mp2019", "total")
    write(path := tmp_path / "runs.extxyz", atoms)
    reference = open_reference(path, label="energy", reference_scale="total")
    assert level(reference) == pytest.approx(-2.1)
    learnt = sources.open_data(DataSettings("file", str(path), None, frames=True))
    (model := model_of("total")).provenance["data"] = learnt.provenance
    assert level(open_reference(path, label="energy", model=model)) == pytest.approx(-2.1)


def test_a_list_of_another_property_is_no_reference(tmp_path):
    write(tmp_path / "rock.cif", salt())
    (tmp_path / "id_prop.csv").write_text("id,band_gap\nrock,5.1\n")
    with pytest.raises(InputError, match="band_gap, which is no energy"):
        open_reference(tmp_path, reference_scale="mp2019")
