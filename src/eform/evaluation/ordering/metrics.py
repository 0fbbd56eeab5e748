"""The three ordering metrics, their averages and their intervals, as the manual defines them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata

TIE = 1e-6  # eV/atom
RESAMPLES = 10_000
# Each metric's column among the elements' scores, and how it sums them up.
METRICS = {
    "mean_spearman": ("spearman", "mean"),
    "gs_hit_rate": ("gs_hit", "mean"),
    "median_dE_mae": ("dE_mae", "median"),
}
_MEMBERS = {
    "alkali metal": "Li Na K Rb Cs Fr",
    "alkaline-earth metal": "Be Mg Ca Sr Ba Ra",
    "post-transition metal": "Al Ga In Sn Tl Pb Bi Nh Fl Mc Lv",
    "lanthanoid": "La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu",
    "actinoid": "Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr",
    "metalloid": "B Si Ge As Sb Te Po",
    "halogen": "F Cl Br I At Ts",
    "noble gas": "He Ne Ar Kr Xe Rn Og",
    "other non-metal": "H C N O P S Se",
}
_CATEGORIES = {symbol: name for name, symbols in _MEMBERS.items() for symbol in symbols.split()}


class ElementScore(NamedTuple):
    """`spearman` is NaN where all DFT energies are tied; `dE_mae` is in eV/atom."""

    spearman: float
    gs_hit: float
    dE_mae: float


def category(element: str) -> str:
    return _CATEGORIES.get(element, "transition metal")


def score_element(dft: np.ndarray, predicted: np.ndarray) -> ElementScore:
    """Score two or more polymorphs of one element, from their energies in eV/atom."""
    dft, predicted = dft - dft.min(), predicted - predicted.min()
    if dft.max() <= TIE:
        spearman = np.nan
    elif predicted.max() <= TIE:
        spearman = 0.0
    else:
        spearman = np.corrcoef(rankdata(dft), rankdata(predicted))[0, 1]
    hit = (dft[predicted <= TIE] <= TIE).all()
    return ElementScore(float(spearman), float(hit), float(np.abs(predicted - dft).mean()))


def score_elements(rows: pd.DataFrame) -> pd.DataFrame:
    """Score each element with two or more `done` rows, for one potential in one mode."""
    scores = [
        (element, category(element), len(own), *score_element(own.dft.values, own.energy.values))
        for element, own in rows[rows.status == "done"].groupby("element")
        if len(own) > 1
    ]
    columns = ["element", "category", "rows", *ElementScore._fields]
    return pd.DataFrame(scores, columns=columns).astype(dict.fromkeys(ElementScore._fields, float))


def micro(elements: pd.DataFrame) -> dict[str, float]:
    """Each element counts once."""
    return {name: elements[column].dropna().agg(how) for name, (column, how) in METRICS.items()}


def macro(elements: pd.DataFrame) -> dict[str, float]:
    """Each category of elements counts once."""
    return {
        name: elements.groupby("category")[column].agg(how).mean()
        for name, (column, how) in METRICS.items()
    }


def paired_difference(
    first: pd.DataFrame, second: pd.DataFrame, metric: str
) -> tuple[float, float, float]:
    """`first` minus `second`, and the ends of its 95% bootstrap interval over shared elements."""
    column, how = METRICS[metric]
    both = first.merge(second, on="element")[[f"{column}_x", f"{column}_y"]].dropna().to_numpy()
    if not len(both):
        return np.nan, np.nan, np.nan
    picks = np.random.default_rng(0).integers(len(both), size=(RESAMPLES, len(both)))
    average = getattr(np, how)
    low, high = np.percentile(np.subtract(*average(both[picks], axis=1).T), [2.5, 97.5])
    return float(np.subtract(*average(both, axis=0))), float(low), float(high)
