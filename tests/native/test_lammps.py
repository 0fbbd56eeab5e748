"""`pair_style eform` in a real LAMMPS, against the ASE calculator."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.build import bulk, fcc111, molecule
from ase.io import write
from support import SMALL, random_model, random_network, salt

import eform
from eform.cli.main import run
from eform.integrations.lammps import plugin
from eform.integrations.lammps.files import write_files
from eform.network.eform import network_inputs
from eform.network.graph import build_graph
from eform.potential.file import load_model, read_model, save_model
from eform.structure.record import as_crystal

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="LAMMPS is installed on Linux")
LMP, MPIEXEC = (Path(sys.executable).with_name(name) for name in ("lmp", "mpiexec"))
BAR = 1 / 1.6021765e6  # in eV/Å³, as LAMMPS has it
MODEL = "universal.safetensors"
HEAT_FLUX = """
compute k all ke/atom
compute p all pe/atom
compute s all stress/atom NULL virial
compute flux all heat/flux k p s
"""
DUMP = """
compute energy all pe/atom
compute virial all stress/atom NULL virial
compute pressure all pressure NULL virial
thermo_style custom pe c_pressure[*]
dump out all custom 1 {name}.atoms id c_energy fx fy fz c_virial[*]
dump_modify out sort id format float %.12g header no
run 0
print "$(pe) {pressures}" file {name}.totals
clear
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lammps")
    assert run("lammps", ["--output", str(folder)]) == 0
    return folder


def lammps(folder, script, ranks=1, check=True):
    (folder / "test.in").write_text("plugin load ./eformplugin.so\n" + script)
    command = [*([MPIEXEC, "-n", str(ranks)] if ranks > 1 else []), LMP, "-in", "test.in"]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=400)
    assert bool(ended.returncode) != check, ended.stdout[-2000:] + ended.stderr
    return ended.stdout + ended.stderr


def set_up(folder, name, atoms, model=MODEL, style="eform", before=""):
    symbols = sorted(set(atoms.get_chemical_symbols()))
    write(folder / f"{name}.data", atoms, "lammps-data", specorder=symbols, masses=True)
    return (
        f"units metal\nboundary {' '.join('p' if one else 'f' for one in atoms.pbc)}\n{before}\n"
        f"read_data {name}.data\npair_style {style}\n"
        f"pair_coeff * * {'eform' * ('hybrid' in style)} {model} {' '.join(symbols)}\n"
    )


def dump(name):
    return DUMP.format(name=name, pressures=" ".join(f"$(c_pressure[{n}])" for n in range(1, 7)))


def results(folder, name):
    """Energy, stress, atomic energies, forces and atomic virials, in ASE's units and signs."""
    totals, rows = np.loadtxt(folder / f"{name}.totals"), np.loadtxt(folder / f"{name}.atoms")
    voigt = [0, 1, 2, 5, 4, 3]
    return (
        totals[0],
        -BAR * totals[1:][voigt],
        rows[:, 1],
        rows[:, 2:5],
        BAR * rows[:, 5:][:, voigt],
    )


def assert_agreement(folder, name, atoms, calculator):
    energy, stress, energies, forces, virials = results(folder, name)
    atoms.calc = calculator
    assert energy / len(atoms) == pytest.approx(atoms.get_potential_energy() / len(atoms), abs=1e-5)
    assert energies == pytest.approx(atoms.get_potential_energies(), abs=2e-5)
    assert forces == pytest.approx(atoms.get_forces(), abs=1e-4)
    assert np.abs(forces).max() > 0.01
    assert virials.sum(axis=0) == pytest.approx(stress * atoms.get_volume(), abs=1e-5)
    if atoms.pbc.all():
        assert stress == pytest.approx(atoms.get_stress(), abs=1e-5)


def tidy(atoms, rattle=0.08):
    """Rattled, and turned as LAMMPS holds a cell."""
    atoms.rattle(rattle, seed=1)
    atoms.set_cell(atoms.cell.standard_form()[0], scale_atoms=True)
    atoms.wrap()
    return atoms


def structures():
    sheared = salt() * (2, 2, 1)
    sheared.set_cell(sheared.cell @ [[1, 0, 0], [0.2, 1, 0], [-0.15, 0.25, 1]], scale_atoms=True)
    sheared.numbers[:2] = 19, 8
    slab = fcc111("Cu", (2, 2, 3), vacuum=7)
    lone = molecule("H2O")
    lone = Atoms(lone.numbers, lone.positions + 3, cell=[50] * 3, pbc=True)
    return {
        "sheared": tidy(sheared),
        "slab": tidy(slab),
        "smaller_than_the_cutoff": tidy(bulk("MgO", "rocksalt", 4.2)),
        "on_one_rank": tidy(lone),
    }


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_lammps_gives_what_the_calculator_gives(folder, ranks):
    cases = structures()
    screen = lammps(
        folder, "".join(set_up(folder, *case) + dump(case[0]) for case in cases.items()), ranks
    )
    assert ranks == 1 or f"Nlocal: {3 / ranks:g} ave 3 max 0 min" in " ".join(screen.split())
    calculator = eform.Calculator(folder / MODEL)
    for name, atoms in cases.items():
        assert_agreement(folder, name, atoms, calculator)


def test_each_pairs_virial_is_halved_between_its_atoms(folder):
    atoms, model = structures()["sheared"], load_model(folder / MODEL)
    lammps(folder, set_up(folder, "cell", atoms) + dump("cell"), ranks=2)
    graph = build_graph([as_crystal(atoms)], model.graph)
    vector, radius, *others = network_inputs(graph)
    geometry = vector.requires_grad_(), radius.requires_grad_()
    by_slot, by_radius = torch.autograd.grad(model.network(*geometry, *others, 1).sum(), geometry)
    along = by_radius[graph.pair_receiver] * graph.pair_slope / graph.pair_vector.norm(dim=1)
    by_pair = torch.cat([by_slot.flatten(0, 1), along[:, None] * graph.pair_vector])
    vectors = torch.cat([vector.detach().flatten(0, 1), graph.pair_vector])
    outer = by_pair[:, :, None] * vectors[:, None]
    receivers = torch.arange(len(atoms)).repeat_interleave(model.graph.neighbors)
    ends = [receivers, graph.pair_receiver], [graph.sender.flatten(), graph.pair_sender]
    halves = ((outer + outer.mT) / 4)[:, [0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]]
    expected = torch.zeros(len(atoms), 6)
    for end in ends:
        expected.index_add_(0, torch.cat(end), halves)
    assert results(folder, "cell")[4] == pytest.approx(expected.numpy(), abs=2e-4)


def test_an_ensemble_on_threads_with_a_short_cutoff_and_tiled_ranks(folder):
    settings = replace(SMALL, cell_mean=False)
    first, second = random_network(settings), random_network(settings)
    second.readout.data *= -2
    model = replace(random_model(), network=first, siblings=[second])
    save_model(replace(model, reference_energies=-100.0 * np.arange(119)), folder / "two")
    atoms = tidy(salt() * 2)
    script = set_up(folder, "cell", atoms, "two", "eform threads 3 cutoff 5.5", "comm_style tiled")
    lammps(folder, script + dump("cell"), ranks=2)
    assert_agreement(folder, "cell", atoms, eform.Calculator(folder / "two"))


def test_constant_energy_dynamics_conserves_it(folder):
    script = set_up(folder, "cell", tidy(bulk("MgO", "rocksalt", 4.25, cubic=True) * (2, 1, 1)))
    script += """
        neighbor 0.3 bin
        velocity all create 1500 1
        fix move all nve
        fix log all print 1 "$(etotal) $(ke)" file energies screen no
        run 200
    """
    assert "Neighbor list builds = 0" not in lammps(folder, script)
    total, kinetic = np.loadtxt(folder / "energies").T
    assert np.ptp(total) < 0.01 * np.ptp(kinetic)
    assert abs(total[:50].mean() - total[-50:].mean()) < 16 * 2e-4


@pytest.mark.parametrize(("excess", "left"), [(0.5, 16), (-0.5, 15)])
def test_gcmc_removes_an_atom_once_the_chemical_potential_pays_for_it(folder, excess, left):
    full = tidy(bulk("Cu", cubic=True) * (2, 2, 1), 0.01)
    full.numbers[0] = 79
    energy = eform.Calculator(folder / MODEL).get_potential_energy
    potential = energy(full) - energy(full[1:]) + excess
    script = set_up(folder, "cell", full) + "group gold type 1\n"
    script += f"fix trade gold gcmc 1 20 0 1 1 100 {potential} 0 overlap_cutoff 2\n"
    lammps(folder, script + 'run 1\nprint "$(atoms)" file atoms\n')
    assert np.loadtxt(folder / "atoms") == left


def test_the_example_of_a_structure_holds_its_pressure_on_the_calculators_scale(folder, tmp_path):
    atoms = bulk("FeO", "rocksalt", 4.15)
    write(tmp_path / "FeO.cif", atoms)
    assert run("lammps", ["--output", str(tmp_path), "--structure", str(tmp_path / "FeO.cif")]) == 0
    lines = (tmp_path / "example.in").read_text().splitlines()
    start = [line for line in lines[:-1] if not line.startswith(("plugin", "replicate"))]
    script = '\nrun 0\nprint "$(pe) $(vol)" file log\nrun 150\nprint "$(pe) $(vol)" append log\n'
    lammps(tmp_path, "\n".join(start) + script)
    (energy, before), (_, after) = np.loadtxt(tmp_path / "log")
    atoms.calc = eform.Calculator()
    assert energy == pytest.approx(atoms.get_potential_energy(), abs=2e-5)
    assert atoms.get_stress()[0] < -5 * units.GPa and after > 1.02 * before


def test_the_example_of_a_slab_keeps_its_box(tmp_path):
    slab = fcc111("Cu", (1, 1, 3), vacuum=7, periodic=True)
    write_files(tmp_path, "universal", read_model("universal"), slab)
    assert "all nvt" in (tmp_path / "example.in").read_text()


def test_lammps_own_dispersion_adds_what_the_calculators_does(folder):
    layers = Atoms("C2", cell=[2.47, 2.47, 3.4, 90, 90, 120], pbc=True)
    layers.set_scaled_positions([[0, 0, 0], [1 / 3, 2 / 3, 0]])
    layers = tidy(layers * (2, 2, 2), 0.03)
    both = set_up(folder, "d3", layers, style="hybrid/overlay eform dispersion/d3 bj pbe 30.0 20.0")
    both += "pair_coeff * * dispersion/d3 C\nneigh_modify one 50000 page 1000000\n"
    lammps(folder, both + dump("d3"))
    energy, stress, _, forces, _ = results(folder, "d3")
    added = energy - eform.Calculator(folder / MODEL).get_potential_energy(layers)
    plain = eform.Calculator(scale="total").get_potential_energy(layers)
    layers.calc = eform.Calculator(scale="total", dispersion="d3")
    assert added == pytest.approx(layers.get_potential_energy() - plain, rel=0.01)
    assert added < -0.05 * len(layers)
    assert forces == pytest.approx(layers.get_forces(), abs=1e-3)
    assert stress == pytest.approx(layers.get_stress(), abs=2e-4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("units metal", "units real", "needs 'units metal', not 'units real'"),
        ("Cl Na", "Cl Xx", "'Xx' is not an element"),
        ("Cl Na", "Cl Og", "never saw Og"),
        ("Cl Na", "Cl", "an element for each of the 2 atom types"),
        (MODEL, "global", "not local"),
        (MODEL, "untaught", "energies alone"),
        (MODEL, "absent", "cannot use absent: No such file"),
        (MODEL, "damaged", "checksum does not match"),
        ("pair_style eform", f"pair_style eform {MODEL}", "the model goes in pair_coeff"),
        ("pair_style eform", "pair_style eform cutoff 3.5", "reach past the cutoff"),
        ("units metal", "units metal\nnewton off", "needs 'newton on'"),
        ("run 0", f"{HEAT_FLUX}run 0", "heat/flux would miss"),
        ("run 0", "set atom 1 x 2.82\nrun 0", "atoms overlap"),
    ],
)
def test_what_cannot_work_is_refused_in_lammps(folder, old, new, message):
    local = replace(random_model(), network=random_network(replace(SMALL, cell_mean=False)))
    save_model(random_model(), folder / "global")
    save_model(replace(local, provenance={}), folder / "untaught")
    (folder / "damaged").write_bytes((folder / "global").read_bytes()[:-9] + b"123456789")
    script = set_up(folder, "cell", salt()) + "run 0\n"
    assert old in script
    assert message in lammps(folder, script.replace(old, new), check=False)


def test_a_source_tree_gives_the_headers_and_must_be_of_the_programs_version(tmp_path, capsys):
    installed = Path(find_spec("lammps").origin).with_name("include") / "lammps"
    source = shutil.copytree(installed, tmp_path / "lammps/src")
    arguments = ["--output", str(tmp_path / "out put"), "--source", str(source.parent)]
    (source / "version.h").write_text('#define LAMMPS_VERSION "2 Aug 2023"\n')
    assert run("lammps", arguments) == 1
    assert "the source is of 2 Aug 2023" in capsys.readouterr().err
    (source / "version.h").unlink()
    assert run("lammps", arguments) == 0
    assert (tmp_path / "out put" / plugin.PLUGIN).is_file()


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (["--model", "matbench"], {}, "not local"),
        (["--lmp", "no-such-lmp"], {}, "there is no program no-such-lmp"),
        (["--source", "."], {}, "is not LAMMPS's source"),
        ([], {"CXX": "no-such-compiler"}, "there is no no-such-compiler"),
        ([], {"CXX": "false"}, "could not be compiled"),
    ],
)
def test_what_cannot_work_is_refused_by_the_command(
    tmp_path, capsys, arguments, environment, message
):
    os.environ.update(environment)
    assert run("lammps", ["--output", str(tmp_path), *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / plugin.PLUGIN).exists()


def test_an_edited_example_is_not_overwritten(tmp_path, capsys):
    (tmp_path / "example.in").write_text("mine")
    assert run("lammps", ["--output", str(tmp_path)]) == 1
    assert "example.in exists, with other content" in capsys.readouterr().err
    assert (tmp_path / "example.in").read_text() == "mine"
