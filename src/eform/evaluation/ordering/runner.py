"""Run one potential over a corpus, saving each row as it ends.

A potential's folder holds `run.json` (what was asked for) and `rows.jsonl` (what has ended).
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from eform.data.corpus import Corpus
from eform.errors import InputError
from eform.evaluation.ordering.workers import run_jobs
from eform.progress import logged_progress
from eform.relax.ase_optimizers import MODES, RelaxSettings
from eform.storage import naming_full_disk, read_record, write_json, write_text

FORMAT = 1
Row = dict[str, Any]


@dataclass(frozen=True)
class Potential:
    """A named ASE calculator.

    `make_calculator` must be picklable. `identity` is whatever decides its results.
    `seen` lists the single-element prototypes of its training set, where those are known.
    """

    name: str
    make_calculator: Callable[[], object]
    identity: Mapping[str, Any]
    seen: Sequence[str] | None = None


def run_potential(
    potential: Potential,
    corpus: Corpus,
    modes: Sequence[str],
    out_dir: Path,
    settings: RelaxSettings,
    *,
    relax_max_atoms: int | None = None,
    workers: int = 1,
    timeout: float = 3600,
    batch_rows: int = 1,
) -> None:
    """Compute the rows that `out_dir` does not hold yet. See `run_jobs` for `batch_rows`."""
    if not modes or set(modes) - set(MODES):
        raise InputError(f"modes must come from {', '.join(MODES)}, not {list(modes)}")
    if not re.fullmatch(r"\w[\w.+-]*", potential.name):
        raise InputError(f"the name {potential.name!r} may hold letters, digits and . + - _ only")
    if min(workers, batch_rows) < 1 or timeout <= 0:
        raise InputError("workers, batch_rows and timeout must be positive")
    folder = out_dir / "potentials" / potential.name
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"another process is writing to {folder}") from None
    with lock:
        wanted = {
            mode: [
                row
                for row in corpus.polymorphs
                if mode == "sp" or len(row.crystal) <= (relax_max_atoms or len(row.crystal))
            ]
            for mode in modes
        }
        saved = _saved_rows(folder)
        planned = {mode: [row.id for row in rows] for mode, rows in wanted.items()}
        _record_plan(folder, potential, corpus, settings, planned, resuming=bool(saved))
        # Rewriting drops a line that a kill cut short.
        write_text(folder / "rows.jsonl", "".join(json.dumps(row) + "\n" for row in saved.values()))
        todo = [
            (row, mode) for mode in wanted for row in wanted[mode] if (mode, row.id) not in saved
        ]
        jobs = [(row.crystal.to_atoms(), mode) for row, mode in todo]
        outcomes = run_jobs(jobs, potential.make_calculator, settings, workers, timeout, batch_rows)
        with (
            naming_full_disk(path := folder / "rows.jsonl"),
            path.open("a", encoding="utf-8") as file,
        ):
            for index, outcome in logged_progress(outcomes, potential.name, len(jobs)):
                row, mode = todo[index]
                print(json.dumps({"mode": mode, "id": row.id, **outcome}), file=file, flush=True)


def stored_identity(out_dir: Path, name: str) -> dict[str, Any]:
    """The identity of the potential whose rows `out_dir` holds under this name; empty if none."""
    folder = out_dir / "potentials" / name
    return read_record(folder / "run.json", FORMAT)["potential"] if _saved_rows(folder) else {}


def read_potential(folder: Path) -> tuple[dict[str, Any], list[Row]]:
    """A potential's plan, and every planned row; one that has not ended is `pending`."""
    plan = read_record(folder / "run.json", FORMAT)
    saved = _saved_rows(folder)
    rows = [
        saved.get((mode, row_id), {"mode": mode, "id": row_id, "status": "pending"})
        for mode, ids in plan["planned"].items()
        for row_id in ids
    ]
    return plan, rows


def _saved_rows(folder: Path) -> dict[tuple[str, str], Row]:
    path = folder / "rows.jsonl"
    whole_lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    saved = {}
    for number, line in enumerate(whole_lines, 1):
        try:
            row = json.loads(line)
            saved[row["mode"], row["id"]] = row
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"line {number} of {path} is damaged: delete it, and its row is computed again"
            ) from error
    return saved


def _record_plan(
    folder: Path,
    potential: Potential,
    corpus: Corpus,
    settings: RelaxSettings,
    planned: dict[str, list[str]],
    resuming: bool,
) -> None:
    fixed = {
        "potential": dict(potential.identity),
        "corpus": {"name": corpus.name, "fingerprint": corpus.fingerprint},
        "relax": asdict(settings),
    }
    if resuming:
        earlier = read_record(folder / "run.json", FORMAT)
        if changed := [key for key in fixed if fixed[key] != earlier[key]]:
            raise InputError(
                f"{folder} holds results with another {' and '.join(changed)}: "
                "choose another out_dir or potential.name"
            )
        for mode, ids in earlier["planned"].items():
            planned[mode] = list(dict.fromkeys(ids + planned.get(mode, [])))
    plan = {"format": FORMAT, "name": potential.name, **fixed, "seen": potential.seen}
    write_json(folder / "run.json", {**plan, "planned": planned})
