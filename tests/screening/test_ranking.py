import numpy as np
import pytest
from ase.build import bulk

from eform.potential.domain import TOO_DENSE
from eform.potential.uncertainty import probability_within
from eform.screening import short_list
from eform.screening.ranking import rank, selection_bias
from eform.screening.row import OF_REFERENCE, Row
from eform.structure.record import as_crystal
from eform.thermo.hull import Hull
from eform.thermo.references.sources import open_reference

ROCK_SALT = bulk("NaCl", "rocksalt", 5.7)
CAESIUM_CHLORIDE = bulk("NaCl", "cesiumchloride", 3.5)
BLENDE = bulk("NaCl", "zincblende", 6.3)


@pytest.fixture(scope="module")
def hull(tmp_path_factory):
    (known := ROCK_SALT.copy()).info = {"id": "known", "e_form": -2.0, "scale": "mp2019"}
    known.write(path := tmp_path_factory.mktemp("hull") / "reference.extxyz")
    return Hull(open_reference(path, "mp2019", [(11, 17)]))


def row(source, end, e_form, start=None, **more):
    return Row(start or end, as_crystal(end), e_form, 0.02, converged=True, source=source, **more)


def test_a_crystal_that_started_as_or_ended_near_the_reference_s_is_known(hull):
    distorted = ROCK_SALT.repeat((2, 1, 1))
    distorted.positions[1, 0] += 0.5
    rows = [
        row("fell", CAESIUM_CHLORIDE, -2.1, ROCK_SALT),
        row("near", distorted, -2.01),
        row("other", BLENDE, -2.0),
    ]
    assert [one.reference_match for one in rank(rows, hull, 0.05)] == ["known", "known", None]
    assert rank([row("far below", distorted, -2.2)], hull, 0.05)[0].reference_match is None


def test_a_crystal_that_the_reference_s_relaxes_to_is_known(hull):
    (stretched := ROCK_SALT.copy()).set_cell(ROCK_SALT.cell @ np.diag([1.2, 1, 1]), True)

    def match(end, e_form):
        rows = rank([row("a", stretched, -2.01)], hull, 0.05, lambda _: [row("", end, e_form)])
        return rows[0].reference_match

    assert match(stretched, -2.012) == "known"
    assert (match(ROCK_SALT, -2.012), match(stretched, -2.04)) == (None, None)


def test_candidates_compete_but_neither_a_known_crystal_nor_a_hole_moves_the_hull(hull):
    rows = [
        row("hole", bulk("NaCl", "wurtzite", 3.0), -3.0, notes=(TOO_DENSE,)),
        row("known", ROCK_SALT, -2.3),
        row("best", CAESIUM_CHLORIDE, -2.1),
        row("second", BLENDE, -2.02),
    ]
    *_, best, second = rows = rank(rows, hull, 0.05)
    assert (second.hull_distance, second.above_reference_lowest) == pytest.approx((-0.02, -0.02))
    assert [r.hull_distance_with_finds for r in (best, second)] == pytest.approx([0, 0.08])
    assert best.reference_lowest == "known"
    short_list.choose(short_list.best_first(rows), 20)
    assert [one.short_list for one in rows] == [None, None, 1, None]


def test_the_best_of_several_is_less_likely_than_it_would_be_alone(hull):
    (alone,) = rank([row("a", BLENDE, -1.97)], hull, 0.05)
    best, _ = rank([row("a", BLENDE, -1.97), row("b", CAESIUM_CHLORIDE, -1.97)], hull, 0.05)
    assert alone.probability == pytest.approx(probability_within(0.03, 0.02, 0.05))
    assert best.selection_bias == pytest.approx(0.02 / np.sqrt(np.pi), rel=0.1)  # the lower of two
    assert best.probability < alone.probability - 0.1


def test_the_bias_is_near_that_of_picking_the_lowest_of_many():
    rng, errors, estimates = np.random.default_rng(1), [], []
    for _ in range(100):
        true = rng.uniform(0, 0.2, 30)
        predicted = true + rng.normal(scale=0.02, size=30)
        errors.append(true[predicted.argmin()] - predicted.min())
        estimates.append(selection_bias(np.sort(predicted), [0.02] * 30)[0])
    assert 0.5 * np.mean(errors) < np.mean(estimates) < np.mean(errors)
    assert selection_bias([0.0, 1.0], [0.02, 0.02]) == pytest.approx([0, 0])


def test_a_listed_formula_with_no_structure_may_be_this_crystal():
    hull = Hull(open_reference({"NaCl": -2.0}, "mp2019", [(11, 17)], reference_scale="mp2019"))
    for energy, listed in ((-2.02, 0), (-2.1, 1)):
        rows = rank([row("a", BLENDE, energy)], hull, 0.05)
        assert len(short_list.best_first(rows)) == listed
        assert rows[0].cells()["known"] is (False if listed else None)


def test_rows_with_no_rank_are_last_and_in_order_of_energy(hull):
    rows = [
        row("a", bulk("Cu", "bcc", 2.9), 0.04),
        row("b", bulk("Cu"), 0.0),
        row("c", BLENDE, 1.0),
    ]
    assert [one.source for one in rank(rows, hull, 0.05)] == ["c", "b", "a"]


def test_a_find_that_began_as_a_crystal_of_the_reference_is_known(hull):
    for origin, match in (("", "known"), (", then shaken", None)):
        find = row("a", BLENDE, -2.2, origin=f"known{OF_REFERENCE}{origin}")
        assert rank([find], hull, 0.05)[0].reference_match == match


def test_a_large_supercell_of_a_known_crystal_is_known(hull):
    large = ROCK_SALT.repeat(7)
    assert rank([row("large", large, -2.0)], hull, 0.05)[0].reference_match == "known"
