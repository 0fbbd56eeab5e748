"""Relax every input, for `eform relax` and `eform.relax`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from eform.errors import InputError, one_line
from eform.io.reader import Entry
from eform.io.writer import without_results
from eform.potential.calculator import warn_unless_taught_to_relax
from eform.potential.estimates import Estimate
from eform.potential.model_source import ModelSource
from eform.relax.options import Relaxed, RelaxOptions
from eform.screening.shards import Resources, assess_all
from eform.structure.record import as_crystal

End = tuple[Relaxed, Estimate] | str  # text is the cause of a refusal


def relax_entries(
    entries: Sequence[Entry],
    source: ModelSource,
    options: RelaxOptions,
    scale: str | None,
    workers: int | None = None,
) -> Iterator[tuple[int, End]]:
    """Yield each entry's index and end, with its estimate on `scale`."""
    source.predictor.require_energy("relaxation")
    warn_unless_taught_to_relax(source.predictor)
    yield from ((index, e.error) for index, e in enumerate(entries) if e.atoms is None)
    readable = [(index, e.atoms) for index, e in enumerate(entries) if e.atoms is not None]
    structures = [atoms for _, atoms in readable]
    for position, outcome in assess_all(structures, source, options, Resources(workers)):
        index, given = readable[position]
        if isinstance(outcome, str):
            yield index, outcome
            continue
        end = outcome.relaxed(given)
        assert end is not None
        try:
            own_scale = source.predictor.target.scale
            found = outcome.estimate.on_scale(as_crystal(end.atoms), own_scale, scale)
        except InputError as error:
            yield index, one_line(error)
        else:
            yield index, (replace(end, atoms=without_results(end.atoms)), found)
