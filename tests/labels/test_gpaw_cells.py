"""The plan of cells for GPAW, which needs no GPAW itself."""

import numpy as np
import pytest
from ase.calculators.emt import EMT

from labels.gpaw.cells import ELEMENTS, plan


def test_each_lattice_finds_its_zero_of_pressure():
    done = {}
    for name, build in plan(["Pd"]):
        if "search" in name and name not in done and (atoms := build(done)) is not None:
            atoms.calc = EMT()
            done[name] = atoms
    for lattice in ("fcc", "bcc", "hcp"):
        first, *_, last = (a.get_stress()[:3].mean() for name, a in done.items() if lattice in name)
        assert abs(last) < abs(first) / 3


def test_fcc_and_hcp_are_sampled_alike():
    cells = dict(plan(["Ni"]))
    fcc, hcp = (cells[f"Ni {lattice} search 1"]({}) for lattice in ("fcc", "hcp"))
    assert hcp.get_volume() == pytest.approx(2 * fcc.get_volume())
    np.testing.assert_array_equal(hcp.info["kpts"] * (1, 1, 2), fcc.info["kpts"])
    assert fcc.get_initial_magnetic_moments().all()


def test_cells_of_every_kind_are_sound():
    for name, build in list(plan(ELEMENTS))[::23]:
        atoms = build({})
        assert atoms.get_volume() / len(atoms) > 2, name
        assert np.min(atoms.info.get("kpts", 1)) >= 1, name
