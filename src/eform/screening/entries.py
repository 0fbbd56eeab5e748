"""Predict or relax many inputs, in order, and on every core if there is enough to do."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, tee

from ase import Atoms

from eform.errors import require
from eform.io.reader import Entry
from eform.jobs.pool import chunks, ordered_map
from eform.potential.model_source import ModelSource
from eform.potential.predictor import Outcome
from eform.relax.options import RelaxOptions
from eform.structure.record import MAX_ATOMIC_NUMBER, Prediction, as_crystal

CHUNK_ATOMS, CHUNKS_WORTH_WORKERS = 3000, 16
RELAX_CHUNK_ATOMS, RELAX_CHUNKS_WORTH_WORKERS = 400, 3
Inputs = Iterable[tuple[Hashable, Entry]]
Results = Iterator[tuple[Hashable, Entry, Outcome]]


def predict_entries(
    inputs: Inputs, source: ModelSource, scale: str | None, look_up: bool = True
) -> Results:
    """`look_up` fills in `seen`, which costs a symmetry search. Memory stays flat."""
    work = partial(_predict, source, scale, look_up)
    return _in_chunks(work, inputs, source, CHUNK_ATOMS, CHUNKS_WORTH_WORKERS)


def relax_entries(
    inputs: Inputs,
    source: ModelSource,
    options: RelaxOptions,
    scale: str | None,
    workers: int | None = None,
) -> Results:
    require(workers is None or workers > 0, "workers must be positive")
    size = RELAX_CHUNK_ATOMS if source.device == "cpu" else 4 * source.predictor.batch_atoms
    work = partial(_relax, source, scale, options)
    worth = 2 if workers else RELAX_CHUNKS_WORTH_WORKERS
    return _in_chunks(work, inputs, source, size, worth, workers)


def formula_of(entry: Entry) -> str:
    """Empty for a refused structure that has none."""
    if not entry.atoms or not all(0 <= z <= MAX_ATOMIC_NUMBER for z in entry.atoms.numbers):
        return ""
    return as_crystal(entry.atoms).formula


def _in_chunks(
    work: Callable[[list[Atoms]], list[Outcome]],
    inputs: Inputs,
    source: ModelSource,
    size: int,
    worth_workers: int,
    workers: int | None = None,
) -> Results:
    waiting = chunks(inputs, size, lambda pair: len(pair[1].atoms or ()) or 1)
    head = list(islice(waiting, worth_workers))
    parallel = len(head) == worth_workers and source.suits_workers
    kept, sent = tee(chain(head, waiting))
    structures = ([e.atoms for _, e in chunk if e.atoms is not None] for chunk in sent)
    for found, chunk in zip(ordered_map(work, structures, parallel, workers), kept, strict=True):
        outcomes = iter(found)
        for label, entry in chunk:
            yield label, entry, entry.error or next(outcomes)


def _predict(
    source: ModelSource, scale: str | None, look_up: bool, structures: list[Atoms]
) -> list[Outcome]:
    return source.predictor.assess([as_crystal(atoms) for atoms in structures], scale, look_up)


def _relax(
    source: ModelSource, scale: str | None, options: RelaxOptions, structures: list[Atoms]
) -> list[Outcome]:
    from eform.io.writer import without_results
    from eform.relax.batches import relax_all
    from eform.screening.symmetry import without_rattle

    predictor = source.predictor
    ends = dict(relax_all(predictor, structures, options, scale))
    for end in ends.values():
        if isinstance(end, Prediction):
            end.atoms = without_results(end.atoms)
            end.seen = predictor.seen(without_rattle(predictor, as_crystal(end.atoms)))
    return [ends[index] for index in range(len(structures))]
