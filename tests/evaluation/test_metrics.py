import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import bootstrap, spearmanr

from eform.evaluation.ordering.metrics import (
    macro,
    micro,
    paired_difference,
    score_element,
    score_elements,
)


@pytest.mark.parametrize(
    ("dft", "predicted", "expected"),
    [
        ([0, 1, 2], [-5, -4, -3], (1, 1, 0)),
        ([0, 1, 2], [2, 1, 0], (-1, 0, 4 / 3)),
        ([0, 1, 2, 3], [0, 2, 1, 3], (0.8, 1, 0.5)),
        ([0, 0, 1], [1, 0, 2], (0.75**0.5, 1, 2 / 3)),  # either tied minimum is a hit
        ([0, 1, 2], [0, 0, 1], (0.75**0.5, 0, 2 / 3)),  # a tie with a wrong row is a miss
        ([0, 1, 2], [7, 7, 7], (0, 0, 1)),
        ([3, 3], [0, 1], (np.nan, 1, 0.5)),
    ],
)
def test_cases_worked_out_on_paper(dft, predicted, expected):
    score = score_element(np.array(dft, float), np.array(predicted, float))
    assert score == pytest.approx(expected, nan_ok=True)


@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(-5, 5)), min_size=3, max_size=30))
def test_spearman_is_scipys_and_no_metric_feels_an_offset(pairs):
    dft, predicted = np.array(pairs, float).T
    assume(np.ptp(dft) and np.ptp(predicted))
    score = score_element(dft, predicted)
    assert score.spearman == pytest.approx(spearmanr(dft, predicted).statistic)
    assert score_element(dft - 3, predicted + 8) == pytest.approx(score)


def test_micro_and_macro_average_the_done_rows_of_elements_with_two():
    rows = [(element, x, x, "done") for element in ("Fe", "Co", "Ni") for x in (0.0, 1.0)]
    rows += [("Na", 0, 1, "done"), ("Na", 1, 0, "done"), ("Na", -1, np.nan, "error")]
    rows += [("Ne", 0, 0, "done"), ("Ar", 0, np.nan, "unsupported")]
    elements = score_elements(pd.DataFrame(rows, columns=["element", "dft", "energy", "status"]))
    assert sorted(elements.element) == ["Co", "Fe", "Na", "Ni"]
    assert list(micro(elements).values()) == pytest.approx([0.5, 0.75, 0])
    assert list(macro(elements).values()) == pytest.approx([0, 0.5, 0.5])


def test_the_interval_is_scipys_paired_bootstrap():
    rng = np.random.default_rng(0)
    first = pd.DataFrame({"element": range(60), "spearman": rng.uniform(-1, 1, 60)})
    gain = rng.normal(0.05, 0.1, 60)
    second = first.assign(spearman=first.spearman - gain).iloc[::-1]
    interval = bootstrap([gain], np.mean, method="percentile", rng=rng).confidence_interval
    expected = (gain.mean(), *interval)
    assert paired_difference(first, second, "mean_spearman") == pytest.approx(expected, abs=2e-3)
