"""What a table says of one structure: its value, its error bar, and any reason for doubt."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

from eform.errors import InputError, one_line
from eform.io.reader import Entry
from eform.jobs.pool import chunks, ordered_map
from eform.potential.domain import NOT_PERIODIC
from eform.potential.model_source import ModelSource
from eform.potential.uncertainty import interval
from eform.structure.record import Crystal, as_crystal

if TYPE_CHECKING:
    from eform.potential.members import Prediction
    from eform.potential.predictor import Predictor

CHUNK_ATOMS = 3000
CHUNKS_WORTH_WORKERS = 16


@dataclass(frozen=True)
class Estimate:
    """`value` and `std` are in the model's unit. Without a calibration, `std` is NaN."""

    value: float
    std: float = math.nan
    seen: bool | None = None
    notes: tuple[str, ...] = ()

    def on_scale(self, crystal: Crystal, source: str | None, target: str | None) -> "Estimate":
        if source == target or source is None or target is None:
            return self
        from eform.potential.scales import convert

        return replace(self, value=float(convert(self.value, crystal, source, target)))

    def error_bar(self) -> dict[str, Any]:
        low, high = interval(self.value, self.std)
        return {"std": self.std, "low": low, "high": high, "seen": self.seen}


class Line(NamedTuple):
    """One input's row. `outcome` is text where the structure was refused."""

    label: Hashable
    source: str
    formula: str
    outcome: Estimate | str


def estimate(
    predictor: "Predictor", crystals: Sequence[Crystal], look_up: bool = True
) -> Iterator[Estimate | InputError]:
    """On the model's own scale. `look_up` fills in `seen`, which costs a symmetry search."""
    for crystal, result in zip(crystals, _results(predictor, crystals), strict=True):
        if isinstance(result, InputError):
            yield result
        elif not math.isfinite(result.value):
            yield InputError("the prediction is not finite")
        else:
            notes = predictor.doubts(crystal) if crystal.pbc.all() else [NOT_PERIODIC]
            seen = predictor.seen(crystal) if look_up else None
            yield Estimate(float(result.value), float(result.std), seen, tuple(notes))


def _results(
    predictor: "Predictor", crystals: Sequence[Crystal]
) -> "list[Prediction | InputError]":
    """A structure that trips the engine costs its own row alone."""
    try:
        return list(predictor.results(crystals))
    except (ArithmeticError, MemoryError) as error:
        if len(crystals) == 1:
            return [InputError(f"it cannot be evaluated: {one_line(error)}")]
        return [_results(predictor, [crystal])[0] for crystal in crystals]


def predict_lines(
    entries: Iterable[tuple[Hashable, Entry]],
    source: ModelSource,
    scale: str | None,
    look_up: bool = True,
    chunk_atoms: int = CHUNK_ATOMS,
) -> Iterator[Line]:
    """In order, and on every core if there are many. Memory stays flat."""
    waiting = chunks(entries, chunk_atoms, lambda pair: len(pair[1].atoms or "?"))
    head = list(islice(waiting, CHUNKS_WORTH_WORKERS))
    parallel = len(head) == CHUNKS_WORTH_WORKERS and source.suits_workers
    work = partial(_predict_chunk, source, scale, look_up)
    return chain.from_iterable(ordered_map(work, chain(head, waiting), parallel))


def _predict_chunk(
    source: ModelSource, scale: str | None, look_up: bool, entries: list[tuple[Hashable, Entry]]
) -> list[Line]:
    crystals = {i: as_crystal(e.atoms) for i, (_, e) in enumerate(entries) if e.atoms is not None}
    outcomes = estimate(source.predictor, list(crystals.values()), look_up)
    lines = []
    for index, (label, entry) in enumerate(entries):
        if (crystal := crystals.get(index)) is None:
            lines.append(Line(label, entry.source, "", entry.error))
            continue
        outcome: Estimate | str
        try:
            if isinstance(found := next(outcomes), InputError):
                raise found
            outcome = found.on_scale(crystal, source.predictor.target.scale, scale)
        except InputError as error:
            outcome = one_line(error)
        lines.append(Line(label, entry.source, formula_of(crystal), outcome))
    return lines


def formula_of(crystal: Crystal) -> str:
    """Empty for a refused structure that has none."""
    has_one = len(crystal) and 0 <= crystal.numbers.min() <= crystal.numbers.max() <= 118
    return crystal.formula if has_one else ""
