"""Which frames belong to one trajectory, where no key says so: a split must not part them."""

from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from eform.data.folds import FOLDS, group_numbers, grouped_test_folds
from eform.data.reading import Reading
from eform.data.table import CrystalTable

NEAR = 0.5  # Å; structures with no forces are one trajectory's only if they are so alike
SAME = 1e-3  # Å
JUMP = 5  # a step so many times longer than those beside it starts another trajectory
BLOCKS = 20
GUESSED = "#"  # starts the name of a group that no key states
FEWEST_TO_CUT = 40  # frames


def group_trajectories(
    table: CrystalTable, reading: Reading, are_frames: bool, states_folds: bool
) -> CrystalTable:
    """Consecutive frames of the same atoms become a group. A lone trajectory is cut into parts."""
    groups = [""] * len(table) if table.groups is None else table.groups.tolist()
    # The row at which each file starts.
    firsts = set(np.cumsum([0, *(counts["frames"] for counts in reading.read.values())]).tolist())
    for row in range(1, len(table)):
        previous = groups[row - 1]
        if groups[row] or (previous and not previous.startswith(GUESSED)) or row in firsts:
            continue
        is_parted = states_folds and table.test_fold[row] != table.test_fold[row - 1]
        if not is_parted and _distance(table, row - 1, row) < (np.inf if are_frames else NEAR):
            name = previous or f"{GUESSED}{row} on: {table.crystal(row).formula}"
            groups[row] = groups[row - 1] = name
    if not states_folds:
        _join_restarts(table, groups, sorted(firsts))
    number = group_numbers(np.array(groups))
    longest = np.flatnonzero(number == np.bincount(number).argmax())
    blocks = None
    if len(longest) >= max(0.9 * len(table), 10) and not reading.states_groups:
        blocks = _cut(table, longest, groups, reading)
    elif any(group.startswith(GUESSED) for group in groups):
        reading.note(
            "Consecutive frames of the same atoms are taken for one trajectory, which no split "
            "parts; data.group=none splits them one by one."
        )
    folds = table.test_fold if states_folds else grouped_test_folds(np.array(groups))
    if blocks is not None and not states_folds:
        folds[longest] = blocks * FOLDS // BLOCKS
    return replace(table, groups=np.array(groups) if any(groups) else None, test_fold=folds)


def _distance(table: CrystalTable, first: int, second: int) -> float:
    """The atoms' RMS displacement plus that of the cell's vectors; infinite for other atoms."""
    a, b = (slice(*table.starts[row : row + 2]) for row in (first, second))
    if not np.array_equal(table.numbers[a], table.numbers[b]):
        return np.inf
    cell, other = table.cells[first], table.cells[second]
    moves = table.positions[a] @ np.linalg.inv(cell) - table.positions[b] @ np.linalg.inv(other)
    parts = ((moves - moves.round()) @ cell, cell - other)
    return float(sum(np.sqrt(np.square(part).sum(axis=1).mean()) for part in parts))


def _join_restarts(table: CrystalTable, groups: list[str], firsts: list[int]) -> None:
    """A file that starts or ends where one of the last few ended continues it, or is its copy."""
    for index, (start, stop) in enumerate(pairwise(firsts)):
        ends = [first - 1 for first in firsts[max(index - 4, 1) : index + 1]]
        for end, row in product(ends, {start, stop - 1}):
            if groups[row] and groups[end] and _distance(table, end, row) < SAME:
                old, new = groups[row], groups[end]
                groups[start:stop] = [new if name == old else name for name in groups[start:stop]]


def _cut(
    table: CrystalTable, rows: np.ndarray, groups: list[str], reading: Reading
) -> np.ndarray | None:
    """Part a group that holds nearly all frames. Returns each one's block, if it is cut in time."""
    steps = np.array([_distance(table, *pair) for pair in pairwise(rows)])
    half = len(rows) // 2
    far = np.median([_distance(table, rows[i], rows[i + half]) for i in range(half)])
    jumps = 2 + np.flatnonzero(steps[1:-1] > JUMP * np.maximum(steps[:-2], steps[2:]) + SAME)
    parts: np.ndarray | None
    order, blocks = np.arange(len(rows)), None
    if len(jumps):
        parts = np.searchsorted(jumps, order, side="right")
        reading.note(f"The frames are {len(jumps) + 1:,} trajectories, and no split parts one.")
    elif np.median(steps) > 0.8 * far:
        parts = None
        reading.note("Neighbouring frames are no more alike than distant ones: each is on its own.")
    elif len(rows) >= FEWEST_TO_CUT:
        parts = blocks = order * BLOCKS // len(rows)
        reading.note(
            "The frames are one trajectory, so validation and test frames are unbroken stretches "
            "of it. Their errors hold for that trajectory; test on another run for any other."
        )
    else:
        return None
    for index, row in enumerate(rows):
        groups[row] = "" if parts is None else f"{groups[row]}, part {parts[index] + 1}"
    return blocks
