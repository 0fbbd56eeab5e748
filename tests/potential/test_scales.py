import itertools
from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.build import add_adsorbate, bulk, fcc111, molecule
from ase.data import atomic_numbers
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.analysis.compatibility import (
    MODULE_DIR,
    AnionCorrection,
    ComputedStructureEntry,
    MaterialsProject2020Compatibility,
    UCorrection,
)
from pymatgen.analysis.structure_analyzer import oxide_type, sulfide_type
from pymatgen.io.ase import AseAtomsAdaptor
from pymatgen.io.vasp.sets import MPRelaxSet
from support import random_crystal, random_model, salt

import eform
from eform import InputError
from eform.data.corpus import matcalc_corpus
from eform.potential.corrections import chemistry_of, correction
from eform.potential.file import read_model, save_model
from eform.potential.scales import (
    CONVERTIBLE,
    convert,
    element_offsets,
    elemental_energies,
    elemental_energy,
    output_scale,
)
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
TOTAL_ENERGY = Target("energy", scale="total")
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
    for path in itertools.permutations(CONVERTIBLE):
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


def test_the_elemental_energies_are_matcalcs():
    lowest = np.full(119, np.nan)
    for one in matcalc_corpus().polymorphs:
        lowest[atomic_numbers[one.element]] = np.fmin(
            lowest[atomic_numbers[one.element]], one.energy
        )
    lowest[70] = -1.5396
    np.testing.assert_array_equal(elemental_energies(), lowest)


def assert_corrections_are_pymatgens(atoms):
    structure = AseAtomsAdaptor.get_structure(atoms)
    anion = max(structure.elements, key=lambda element: element.X).symbol
    hubbards = MPRelaxSet.CONFIG["INCAR"]["LDAUU"].get(anion, {})
    types = {
        "oxide_type": oxide_type(structure, 1.05),
        "sulfide_type": sulfide_type(structure) or "sulfate",
    }
    parameters = {"run_type": "GGA+U" if hubbards else "GGA", "hubbards": hubbards}
    entry = ComputedStructureEntry(structure, 0.0, parameters=parameters, data=types)
    path = f"{MODULE_DIR}/MPCompatibility.yaml"
    parts = AnionCorrection(path), UCorrection(path, MPRelaxSet, "Advanced")
    new = MaterialsProject2020Compatibility(check_potcar=False, strict_anions="no_check")
    expected = {
        "mp2019": sum(part.get_correction(entry).nominal_value for part in parts),
        "mp2020": sum(adjustment.value for adjustment in new.get_adjustments(entry)),
    }
    for scale, added in expected.items():
        assert len(atoms) * correction(chemistry_of(as_crystal(atoms)), scale) == pytest.approx(
            added
        )


@pytest.mark.filterwarnings("ignore")
def test_each_correction_is_pymatgens():
    anions = ["O", "S", "F", "Cl", "Br", "I", "N", "Se", "Si", "Sb", "Te", "H"]
    metals = ["V", "Cr", "Mn", "Fe", "Co", "Ni", "W", "Mo", "Cu"]
    pairs = [*itertools.product(["Ca"], anions), *itertools.product(metals, "OFS"), ("Si", "O")]
    for atoms in (
        *(bulk("".join(pair), "rocksalt", 4.6) for pair in pairs),
        in_a_box("KO2", (3, 3, 3), (0, 0, 0), (1.33, 0, 0)),
        in_a_box("KO3", (3, 3, 3), (0, 0, 0), (1.35, 0, 0), (-0.5, 1.25, 0)),
        in_a_box("H2O2", (0, 0.96, 0), (1.47, 0, 0.96), (0, 0, 0), (1.47, 0, 0)),
        PEROXIDE,
        SULPHATE,
    ):
        assert_corrections_are_pymatgens(atoms)


@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 10**6))
def test_mixed_anions_are_corrected_as_pymatgen_does(seed):
    atoms = random_crystal(seed).repeat((2, 1, 1))
    symbols = ["Ba", "La", "Fe", "O", "S", "N", "Cl", "H", "Si", "F"]
    rng = np.random.default_rng(seed)
    atoms.symbols = rng.choice(rng.choice(symbols, 4), len(atoms)).tolist()
    assert_corrections_are_pymatgens(atoms)


def test_universal_answers_on_todays_scales_and_matbench_on_its_own(tmp_path):
    oxide = bulk("MgO", "rocksalt", 4.25)
    save_model(read_model("universal"), copy := tmp_path / "copy")
    for model, table, simulation in (
        ("universal", "mp2020", "total"),
        (copy, "mp2020", "total"),
        ("matbench", "mp2019", "mp2019"),
    ):
        predictor, calculator = eform.load(model), eform.Calculator(model)
        assert (predictor.model.default_scale, calculator.scale) == (table, simulation)
        assert predictor.predict(oxide) == predictor.predict(oxide, table)
        energy = calculator.get_potential_energy(oxide)
        assert energy / 2 == pytest.approx(predictor.predict(oxide, simulation)[0])
    assert eform.Calculator().get_potential_energy(oxide) == pytest.approx(-11.97, abs=0.1)


def test_a_model_of_total_energies_gets_its_corrections_afterwards():
    predictor = eform.Predictor(replace(random_model(), target=TOTAL_ENERGY, stated_scale="mp2020"))
    total = eform.Calculator(predictor).get_potential_energy(FEO)
    assert predictor.predict(FEO, "own") == pytest.approx([total / 2])
    expected = total - 2.256 - 0.687 - 2 * elemental_energy(FEO.numbers)
    assert predictor.predict(FEO) == pytest.approx([expected / 2])
    formation = eform.Calculator(predictor, scale="mp2020").get_potential_energy(FEO)
    assert formation == pytest.approx(expected)
    assert predictor.quantity("mp2020") == predictor.quantity("total") == "e_form"


def offsets(model_path, scale, *structures):
    """What the scale adds to each structure's energy, which must leave its forces alone."""
    own, other = (eform.Calculator(model_path, scale=one) for one in ("own", scale))
    assert all((own.get_forces(one) == other.get_forces(one)).all() for one in structures)
    return [other.get_potential_energy(one) - own.get_potential_energy(one) for one in structures]


@pytest.mark.parametrize("scale", ["total", "mp2020"])
@pytest.mark.filterwarnings("ignore::eform.OutOfDomainWarning")
def test_a_bond_that_breaks_makes_no_jump(random_model_path, scale):
    for structures in ([PEROXIDE, DIOXIDE], [DIOXIDE, PEROXIDE]):
        first, second = offsets(random_model_path, scale, *structures)
        assert first == pytest.approx(second, abs=1e-9) and abs(first) > 1e-3


def test_the_calculator_says_where_predict_reads_the_bonds_otherwise(random_model_path):
    calculator = eform.Calculator(random_model_path, scale="total")
    with pytest.warns(eform.OutOfDomainWarning, match=r"is \+0.16 eV/atom from that of eform.pre"):
        calculator.get_potential_energy(PEROXIDE)


@pytest.mark.parametrize("scale", ["total", "mp2020"])
@pytest.mark.parametrize(("metal", "count"), [("Ni", 1), ("Ni", 9), ("Ir", 1), ("Fe", 4)])
@pytest.mark.filterwarnings("ignore::eform.OutOfDomainWarning")
def test_an_adsorbate_does_not_move_the_zero_of_its_slab(random_model_path, scale, metal, count):
    clean = fcc111(metal, (3, 3, 4), a=3.6, vacuum=7)
    covered = clean.copy()
    for site in range(count):
        add_adsorbate(covered, "O", 1.2, "fcc", offset=divmod(site, 3))
    both, slab, gas = offsets(random_model_path, scale, covered, clean, molecule("O2"))
    # Only the oxygen's own correction is left.
    expected = 0.702 + 0.010 - 0.687 * (scale == "mp2020")
    assert (both - slab) / count - gas / 2 == pytest.approx(expected, abs=2e-3)
    energy = eform.Calculator(random_model_path, scale=scale).get_potential_energy(covered)
    predicted = eform.load(random_model_path).predict(covered, scale)
    assert predicted == pytest.approx([energy / len(covered)])


def test_oxygen_on_a_slab_gives_its_nickel_no_hubbard_u():
    dilute, metal, oxide = (
        Atoms(formula).numbers for formula in ("Pt11NiO", "Ni12O5", "Mg11NiO12")
    )
    for numbers, cost in ((dilute, 0), (metal, 0), (oxide, 2.541)):
        assert element_offsets(numbers, "mixed", "total")[numbers].sum() == pytest.approx(cost)
    assert convert(0.0, metal, "mixed", "total") == 0 == convert(0.0, metal, "total", "mixed")


def test_the_calculator_refuses_a_scale_that_it_cannot_give(random_model_path):
    with pytest.raises(InputError, match="one of mp2019, mp2020, total"):
        eform.Calculator(random_model_path, scale="r2scan")
    with pytest.raises(InputError, match="unstated"):
        eform.Calculator(
            eform.Predictor(replace(random_model(), target=Target(scale="own"))), scale="total"
        )
