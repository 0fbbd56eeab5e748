"""The official folds, and the validation rows inside a fold's training set."""

from dataclasses import dataclass

import numpy as np

from eform.errors import InputError

FOLDS = 5
OFFICIAL_ROWS = 132_752
OFFICIAL_SEED = 18012019
VALIDATION_SEED = 0


def official_test_folds(rows: int = OFFICIAL_ROWS) -> np.ndarray:
    """Each row's test fold under scikit-learn's `KFold(5, shuffle=True, random_state=18012019)`."""
    order = np.random.RandomState(OFFICIAL_SEED).permutation(rows)
    folds = np.empty(rows, dtype=np.int8)
    for fold, members in enumerate(np.array_split(order, FOLDS)):
        folds[members] = fold
    return folds


def stratified_test_folds(classes: np.ndarray) -> np.ndarray:
    """Likewise under `StratifiedKFold`, which Matbench uses for its classification tasks."""
    random, number = np.random.RandomState(OFFICIAL_SEED), group_numbers(classes.astype(str))
    dealt = np.arange(len(number)) % FOLDS
    folds = np.empty(len(number), dtype=np.int8)
    for one in range(number.max() + 1):
        folds[number == one] = random.permutation(np.sort(dealt[np.sort(number) == one]))
    return folds


def grouped_test_folds(groups: np.ndarray) -> np.ndarray:
    """The official split, drawn over whole groups."""
    number = group_numbers(groups)
    return np.asarray(official_test_folds(number.max() + 1)[number])


@dataclass(frozen=True)
class Split:
    """Row numbers. The three sets are disjoint."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def group_numbers(groups: np.ndarray) -> np.ndarray:
    """Each row's group, counted in order of appearance. A row with no group is its own."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    leader = np.where(groups == "", np.arange(len(groups)), first[group])
    return np.unique(leader, return_inverse=True)[1]


def split_rows(
    test_fold: np.ndarray, fold: int | str, validation: int, groups: np.ndarray | None = None
) -> Split:
    """Hold out `validation` training rows, at most a tenth of them. Fold `all` has no test rows.

    The choice does not depend on the run's seed, so that trials share their validation rows.
    `groups` are held out whole, and at most a tenth of them.
    """
    is_test = np.zeros(len(test_fold), dtype=bool) if fold == "all" else test_fold == fold
    pool = np.random.RandomState(VALIDATION_SEED).permutation(np.flatnonzero(~is_test))
    if not len(pool):
        raise InputError(f"fold {fold} has no training rows")
    most = min(validation, len(pool) // 10)
    held = np.arange(len(pool)) < most
    if groups is not None:
        number = group_numbers(groups)[pool]
        held = whole_groups(number, most, len(np.unique(number)) // 10)
    return Split(np.sort(pool[~held]), np.sort(pool[held]), np.flatnonzero(is_test))


def whole_groups(number: np.ndarray, most_rows: int, most_groups: int) -> np.ndarray:
    """A mask of the rows of groups that are drawn at random, within both limits."""
    groups, sizes = np.unique(number, return_counts=True)
    chosen: list[int] = []
    for index in np.random.RandomState(VALIDATION_SEED).permutation(len(groups)):
        if sizes[index] <= most_rows and len(chosen) < most_groups:
            chosen.append(groups[index])
            most_rows -= sizes[index]
    return np.isin(number, chosen)
