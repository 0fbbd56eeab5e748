"""A whole search, from its target to the table."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from eform.errors import InputError, UnsupportedElementError, printable, require
from eform.io.formats import format_of
from eform.potential.domain import ANOTHER_STRUCTURE
from eform.progress import say
from eform.relax.constraints import content_key
from eform.screening import short_list
from eform.screening.job import Job
from eform.screening.ranking import probability, rank
from eform.screening.row import OF_REFERENCE, SEARCH_COLUMNS, Row
from eform.screening.run import Refusal, Screened, conclude, open_hull, require_any
from eform.screening.search.explore import Explorer, as_start
from eform.screening.search.orderings import QUASIRANDOM, SAMPLED, Disordered
from eform.screening.search.substitution import Start
from eform.screening.search.target import parse_formula, parse_system
from eform.screening.settings import FORMULA_ATOMS, MAX_ATOMS, MAX_EFFORT, SYSTEM_ATOMS
from eform.structure.record import Crystal
from eform.thermo.hull import Hull
from eform.thermo.references.record import System, system_name

KNOWN_POLYMORPHS = 6  # of the reference's, relaxed beside a formula's finds


def run_search(
    job: Job, target: Any, effort: float = 1.0, max_atoms: int | None = None, sample: bool = False
) -> Screened:
    """`target` is a formula, a chemical system, or a disordered structure or its file."""
    require(0 < effort <= MAX_EFFORT, f"effort must be above 0, and at most {MAX_EFFORT:g}")
    require(max_atoms is None or 0 < max_atoms <= MAX_ATOMS, f"max_atoms must be 1 to {MAX_ATOMS}")
    if isinstance(target, str) and not (format_of(Path(target).name) or os.sep in target):
        require(not sample, "--sample is for a structure with partly occupied sites")
        return _crystals(job, target.strip(), effort, max_atoms)
    given = Path(target).expanduser() if isinstance(target, str | os.PathLike) else target
    return _orderings(job, given, effort, max_atoms, sample)


def _crystals(job: Job, text: str, effort: float, max_atoms: int | None) -> Screened:
    system = parse_system(text)
    max_atoms = int(max_atoms or (SYSTEM_ATOMS if system else FORMULA_ATOMS))
    formula = None if system else parse_formula(text, max_atoms)
    elements = system or tuple(sorted(set(formula or ())))
    hull = _open_hull(job, elements)
    reference = hull.reference
    require(
        reference.has_structures,
        f"a search takes its prototypes from the reference, and {reference.name} has no "
        "structures: give a --reference that has",
    )
    name = _chain(formula).formula if formula else system_name(elements)
    if system and (cause := hull.stability(_chain(system), 0.0).no_rank):
        raise InputError(f"{name} cannot be searched, as {cause}")
    job.begin({"target": name, "effort": float(effort), "max_atoms": max_atoms})

    assert job.settings.relax
    explorer = Explorer(job, hull, max_atoms, job.settings.relax.seed)
    if formula:
        best = explorer.formula(formula, effort)
    else:
        best = explorer.system(elements, effort, job.settings.within)
    require(bool(best), f"no crystal of {name} relaxed to a sound minimum: raise --effort")
    starts = [*map(as_start, best), *_known(hull, best, KNOWN_POLYMORPHS if formula else 1)]
    rows, _ = _finish(job, hull, starts)  # a start that fails was no input of the user's
    rows = _named([row for row in rows if row.duplicate_of is None])
    for row in rows:  # these would describe only the last of its relaxations
        row.space_group = row.steps = row.energy_drop = None
    if system:
        # The rivals that the reference lacks have now been looked for.
        for row in rows:
            joint = row.hull_distance_with_finds or 0
            row.probability = probability(row, joint if joint > 1e-6 else row.hull_distance)
            row.rivals_known = row.rank is not None
    screened = Screened(rows, SEARCH_COLUMNS, [], hull, f"Search of {name}")
    return conclude(job, screened, short_list.best_first(rows))


def _orderings(
    job: Job, given: Any, effort: float, max_atoms: int | None, sample: bool
) -> Screened:
    disordered = Disordered(given, max_atoms or MAX_ATOMS)
    assert job.settings.relax
    starts, rounding = disordered.starts(effort, job.settings.relax.seed, sample)
    hull = _open_hull(job, disordered.system)
    limits = {"effort": float(effort), "max_atoms": max_atoms and int(max_atoms)}
    job.begin({"target": content_key(starts[0][1]), **limits})
    orderings = sum(origin != QUASIRANDOM for origin, _ in starts)
    said = rounding or "no occupancy was rounded"
    kind = SAMPLED if starts[0][0].startswith(SAMPLED) else "ordering"
    say(f"{orderings:,} {kind}{'s' * (orderings > 1)} of {len(starts[0][1])} atoms; {said}")
    if orderings == len(starts) > 1:
        say("There is no quasirandom cell: its atoms would overlap")
    rows, refused = _finish(job, hull, starts)
    rows = _named([row for row in rows if row.duplicate_of is None or row.origin == QUASIRANDOM])
    for row in rows:
        row.notes += (rounding,) if rounding else ()
    title = f"Orderings of {rows[0].crystal.formula}"
    # They compete with each other, wherever the hull lies.
    random = [row for row in rows if row.origin == QUASIRANDOM]
    places = max(job.settings.short_list - len(random), 1)
    lowest = [row for row in rows if row not in random and short_list.is_sound(row)][:places]
    return conclude(job, Screened(rows, SEARCH_COLUMNS, refused, hull, title), lowest + random)


def _open_hull(job: Job, elements: System) -> Hull:
    symbols = [chemical_symbols[number] for number in elements]
    if unknown := [symbol for symbol in symbols if symbol not in job.predictor.elements]:
        raise UnsupportedElementError(f"the model never saw {', '.join(unknown)} in training")
    return open_hull(job, [elements])


def _chain(numbers: Sequence[int]) -> Crystal:
    """Some crystal of these atoms, for questions about their formula."""
    positions = np.outer(np.arange(len(numbers)), [3.0, 0.0, 0.0])
    return Crystal(np.array(numbers), positions, np.diag([3.0 * len(numbers), 3.0, 3.0]))


def _known(hull: Hull, finds: Sequence[Row], each: int) -> list[Start]:
    """The reference's lowest crystals of these formulas: whatever they relax to is not new."""
    reference, starts = hull.reference, []
    for crystal in {row.crystal.formula: row.crystal for row in finds}.values():
        lowest_first = sorted(reference.rows_like(crystal), key=reference.energies.__getitem__)
        for index in lowest_first[:each]:
            if (known := reference.crystal(index)) is not None and len(known) <= MAX_ATOMS / 2:
                origin = printable(str(reference.ids[index])) + OF_REFERENCE
                starts.append((origin, known.to_atoms()))
    return starts


def _finish(job: Job, hull: Hull, starts: Sequence[Start]) -> tuple[list[Row], list[Refusal]]:
    """Relax the starts in full, and rank them."""
    ends = job.evaluate([atoms for _, atoms in starts], job.settings.relax, "Refining")
    rows, refused = [], []
    for (origin, _), row in zip(starts, ends, strict=True):
        if isinstance(row, InputError):
            refused.append((origin, row))
        else:
            row.source = row.origin = origin
            # A start is only a guess, so nothing is lost if it turns into another structure.
            row.notes = tuple(note for note in row.notes if not note.startswith(ANOTHER_STRUCTURE))
            rows.append(row)
    require_any(rows, refused)
    return rank(rows, hull, job.settings.within, job.relax_known), refused


def _named(rows: list[Row]) -> list[Row]:
    """Ranked without gaps, and each with a name such as `BaZrS3-2`."""
    counts: Counter[str] = Counter()
    for number, row in enumerate(rows, 1):
        counts[formula := row.crystal.formula] += 1
        row.source, row.duplicate_of = f"{formula}-{counts[formula]}", None
        row.rank = row.rank and number
    return rows
