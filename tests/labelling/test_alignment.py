"""From a teacher's energies to a data set's scale."""

import numpy as np
import pytest
from ase import Atoms

from eform.labelling.alignment import Alignment


def counts(*formulas):
    return np.array([np.bincount(Atoms(formula).numbers, minlength=119) for formula in formulas])


def test_it_learns_corrections_and_distrusts_mismatched_rows():
    def offset(atoms):
        shares = atoms / atoms.sum(axis=1, keepdims=True)
        oxide = (shares[:, 8] > 0) & (shares[:, 8] < 1)
        return shares @ np.arange(119) / 5 + oxide * (-0.7 * shares[:, 8] - 2.7 * shares[:, 26])

    formulas = ["Fe", "Mg", "O2", "FeMg", "Fe2Mg", "FeO", "Fe2O3", "Fe3O4", "MgO", "MgO2", "Mg2O"]
    parents = counts(*formulas, "FeMgO2", "FeMg3")
    labels = offset(parents) - 5
    labels[-1] += 1
    alignment = Alignment.fit(parents, labels, np.full(len(labels), -5.0))
    frames = counts("Fe2MgO4", "Fe2Mg6", "FeMg2", "CuO")
    found = alignment.offsets(np.array([0, 12, 12, 0]), frames, np.ones(4))
    assert found[[0, 2]] == pytest.approx(offset(frames)[[0, 2]], abs=0.01)
    assert np.isnan(found[[1, 3]]).all()


def test_gases_that_are_all_labelled_zero_count_from_the_lowest():
    energies = np.array([-8.3, -7.1])
    alignment = Alignment.fit(counts("N2", "N4"), np.zeros(2), energies)
    found = energies + alignment.offsets(np.arange(2), counts("N2", "N3"), np.ones(2))
    assert found == pytest.approx([0, 1.2])


def test_a_parent_without_a_label_takes_the_fitted_offset():
    labels = np.array([1.0, 3.0, np.nan])
    alignment = Alignment.fit(counts("Cu", "Au", "CuAu3"), labels, np.zeros(3))
    assert alignment.offset == pytest.approx([1, 3, 2.5], abs=1e-4)


@pytest.mark.parametrize(("offset", "expected"), [(0.01, 0.0), (3.0, np.nan)])
def test_an_element_of_no_parent_needs_no_offset_on_the_teachers_own_scale(offset, expected):
    alignment = Alignment.fit(counts("Cu", "Au"), np.full(2, offset), np.zeros(2))
    assert alignment.fitted(counts("Ar")) == pytest.approx([expected], nan_ok=True)
