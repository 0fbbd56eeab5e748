"""Frames without +U, on stand-ins for the two models."""

from itertools import islice

import numpy as np
import pytest
from ase import Atoms
from ase.build import add_adsorbate, bulk, fcc111, molecule
from ase.calculators.lj import LennardJones

from eform.labelling.chemistry import Chemistry
from eform.potential.scales import oxidation
from eform.structure.record import as_crystal
from labels.oxygen.make import Graft, families


class WithHubbard(LennardJones):
    """Another zero for each element, and a cost for each Ni atom of a cell with oxygen."""

    def calculate(self, atoms, *arguments):
        super().calculate(atoms, *arguments)
        counts = np.bincount(atoms.numbers, minlength=29)
        self.results["energy"] += 0.1 * atoms.numbers.sum() + 2.5 * counts[28] * bool(counts[8])


@pytest.mark.parametrize(("guest", "tag"), [(Atoms("O"), 1), (molecule("CO"), 2)])
def test_a_graft_binds_as_the_plain_model_on_the_teachers_zero(guest, tag):
    atoms = fcc111("Ni", (2, 2, 2), vacuum=6, periodic=True)
    atoms.set_tags(0)
    guest.set_tags(tag)
    add_adsorbate(atoms, guest, 2.5)
    plain = LennardJones(sigma=0.9)
    frame, *parts = Graft(WithHubbard(sigma=0.9), plain).label(atoms)
    expected = plain.get_potential_energy(atoms) + 0.1 * atoms.numbers.sum()
    assert frame.get_potential_energy() == pytest.approx(expected, abs=1e-3)
    np.testing.assert_allclose(frame.get_forces(), plain.get_forces(atoms), atol=1e-3)
    assert [part.get_chemical_formula() for part in parts] == ["Ni8", "CO"][:tag]


def test_every_start_is_a_partly_oxidised_metal():
    graft = Graft(LennardJones(sigma=0.9), LennardJones(sigma=0.9))
    metal, sulphide = as_crystal(bulk("Ni")), as_crystal(bulk("NiS", "rocksalt", 4.9))
    chemistry = Chemistry(np.array([16, 28]), None, None, frozenset())
    for start, host, *_ in islice(families([metal], [sulphide], chemistry, graft), 12):
        assert oxidation(start.numbers) < 0.5 and oxidation(host.numbers) == np.inf
