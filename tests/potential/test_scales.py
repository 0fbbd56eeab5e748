import itertools

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from pymatgen.analysis.compatibility import (
    ComputedStructureEntry,
    MaterialsProject2020Compatibility,
)
from pymatgen.io.ase import AseAtomsAdaptor
from support import random_crystal, salt

from eform import InputError
from eform.potential.scales import SCALES, convert, elemental_energy, output_scale
from eform.potential.target import FORMATION_ENERGY, Target
from eform.structure.record import as_crystal


def in_a_box(formula, *positions):
    return Atoms(formula, positions, cell=[6] * 3, pbc=True)


PEROXIDE = in_a_box("ZnO2", (3, 3, 3), (0, 0, 0), (1.48, 0, 0))
DIOXIDE = in_a_box("ZnO2", (2, 0, 0), (0, 0, 0), (4, 0, 0.5))
SULPHATE = in_a_box(
    "SO4Mg",
    (0, 0, 0),
    *0.86 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]),
    (3, 3, 3),
)
FEO = bulk("FeO", "rocksalt", 4.3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "atoms", [salt(), FEO, PEROXIDE, DIOXIDE, SULPHATE, bulk("ZnS", "zincblende", 5.4)]
)
def test_a_dft_energy_gets_what_pymatgen_gives_it(atoms):
    hubbards = {"Fe": 5.3} if "Fe" in atoms.symbols else {}
    entry = ComputedStructureEntry(
        AseAtomsAdaptor.get_structure(atoms),
        -5.0 * len(atoms),
        parameters={"run_type": "GGA+U" if hubbards else "GGA", "hubbards": hubbards},
    )
    entry = MaterialsProject2020Compatibility(check_potcar=False).process_entry(entry)
    expected = entry.energy_per_atom - elemental_energy(atoms.numbers)
    assert convert(-5.0, as_crystal(atoms), "total", "mp2020") == pytest.approx(expected)


def test_the_2019_scale_of_cases_worked_out_on_paper():
    # Fe is at −8.470 eV and O at −4.948; the scheme adds −2.733 and −0.702.
    expected = -6.6 + (8.470 + 4.948 - 2.733 - 0.702) / 2
    assert convert(-6.6, as_crystal(FEO), "total", "mp2019") == pytest.approx(expected, abs=0.01)
    # Na is at −1.3225 eV, and the scheme puts Cl at −1.254.
    expected = -3.39 + (1.3225 + 1.254) / 2
    assert convert(-3.39, salt().numbers, "total", "mp2019") == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_every_round_trip_returns_and_the_cell_does_not_matter(seed):
    atoms = random_crystal(seed)
    crystal, doubled = as_crystal(atoms), as_crystal(atoms.repeat((2, 1, 1)))
    for path in itertools.permutations(SCALES):
        value = -1.0
        for source, target in itertools.pairwise([*path, path[0]]):
            larger = convert(value, doubled, source, target)
            value = convert(value, crystal, source, target)
            assert larger == pytest.approx(value)
        assert value == pytest.approx(-1.0)


def test_an_element_stays_at_zero():
    chlorine = np.array([17, 17])
    assert convert(0.0, chlorine, "mp2019", "mp2020") == 0
    assert convert(0.0, chlorine, "mp2019", "total") == pytest.approx(-1.8485, abs=1e-3)


def test_a_formula_alone_finds_sulphates_but_not_every_peroxide():
    def both(atoms):
        return [convert(0.0, one, "mp2019", "total") for one in (as_crystal(atoms), atoms.numbers)]

    assert both(SULPHATE)[0] == pytest.approx(both(SULPHATE)[1])
    assert both(PEROXIDE)[1] == pytest.approx(both(DIOXIDE)[0])
    assert both(DIOXIDE)[0] - both(PEROXIDE)[0] == pytest.approx(2 / 3 * 0.236, abs=1e-3)


def test_a_huge_cell_converts_as_its_smallest_does():
    small, huge = as_crystal(FEO), as_crystal(FEO.repeat(30))
    assert convert(0.0, huge, "mp2019", "mp2020") == pytest.approx(
        convert(0.0, small, "mp2019", "mp2020")
    )


def test_what_cannot_be_converted_is_refused():
    assert output_scale(FORMATION_ENERGY, None) == "mp2019"
    assert output_scale(FORMATION_ENERGY, "total") == "total"
    assert output_scale(Target("gap", "eV"), None) is None
    for target, asked, cause in (
        (FORMATION_ENERGY, "MP2021", "one of mp2019, mp2020, total"),
        (Target("gap", "eV"), "mp2020", "needs a model of energies"),
        (Target(scale="own"), "mp2020", "data.scale="),
    ):
        with pytest.raises(InputError, match=cause):
            output_scale(target, asked)
    with pytest.raises(InputError, match="no DFT energy of Po"):
        convert(0.0, np.array([8, 84]), "mp2020", "total")
