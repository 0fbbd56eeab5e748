"""From structure files without labels to a fast model."""

import ase.io
import numpy as np
import pytest
from ase.build import bulk, fcc111
from support import ROOT

import eform
from eform.cli.main import run
from eform.data.sources import DataSettings, open_data


def label(folder, *overrides, structures=ROOT / "examples/POSCAR"):
    command = ["preset=own_system", f"structures={structures}", f"out_dir={folder}", "frames=120"]
    return run("label", [*command, "mix.liquid=0.05", *overrides])


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    assert label(folder) == 0
    return folder / "frames.extxyz"


@pytest.mark.filterwarnings("ignore::eform.OutOfDomainWarning")
def test_exported_frames_have_the_calculators_results(exported):
    frames, teacher = ase.io.read(exported, ":"), eform.Calculator(scale="own")
    assert len(frames) > 100 and {"rest", "hot", "surface"} <= {a.info["kind"] for a in frames}
    for atoms in frames[::7]:
        energy = teacher.get_potential_energy(atoms)
        assert atoms.get_potential_energy() == pytest.approx(energy, abs=2e-4 * len(atoms))
        forces, stress = teacher.get_forces(atoms), teacher.get_stress(atoms)
        assert atoms.get_forces() == pytest.approx(forces, abs=0.1 * abs(forces).max() + 1e-3)
        assert atoms.get_stress() == pytest.approx(stress, abs=0.1 * abs(stress).max() + 1e-5)


def test_the_fast_recipe_learns_the_teachers_forces(exported, tmp_path):
    command = ["experiment=fast", "data=file", f"data.path={exported}", f"run_dir={tmp_path}"]
    command += ["schedule.length=400", "schedule.unit=steps", "optimizer.batch_nodes=64"]
    assert run("train", command) == 0
    atoms = bulk("MgO", "rocksalt", 4.3, cubic=True).repeat(2)
    atoms.rattle(0.12)
    ours, theirs = (eform.Calculator(model).get_forces(atoms) for model in (tmp_path, None))
    assert np.abs(ours - theirs).mean() < 0.3 * np.abs(theirs).mean()
    ours, theirs = (eform.load(model).predict(atoms, "total") for model in (tmp_path, None))
    assert ours == pytest.approx(theirs, abs=0.1)


def test_exported_frames_are_not_pooled_with_total_energies(exported, tmp_path):
    frames = ase.io.read(exported, ":2")
    frames[1].info.clear()
    ase.io.write(path := tmp_path / "both.extxyz", frames)
    with pytest.raises(eform.InputError, match="and total: give each as a source"):
        open_data(DataSettings("file", str(path), label=None, frames=True))


def test_exported_frames_are_no_reference(exported):
    with pytest.raises(eform.InputError, match="frames that a model labelled"):
        eform.screen(bulk("Mg"), exported, label="energy", reference_scale="total")


def test_an_export_replaces_only_an_earlier_one(exported, tmp_path):
    before = exported.read_bytes()
    assert label(exported.parent) == 0
    assert exported.read_bytes() == before
    ase.io.write(mine := tmp_path / "dft.extxyz", bulk("Cu"))
    with pytest.raises(SystemExit, match="holds other structures"):
        label(tmp_path, f"export={mine}")
    assert ase.io.read(mine) == bulk("Cu")


@pytest.mark.parametrize(
    ("atoms", "cause"),
    [
        (fcc111("Cu", (1, 1, 3), vacuum=6), "not periodic"),
        (bulk("Cu").repeat(6), "max_atoms=200"),
    ],
)
def test_a_structure_that_cannot_be_a_parent_is_named(tmp_path, atoms, cause):
    ase.io.write(path := tmp_path / "mine.xyz", atoms)
    with pytest.raises(SystemExit, match=f"mine.xyz.*{cause}"):
        label(tmp_path / "out", structures=path)
