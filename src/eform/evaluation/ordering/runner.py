"""Run one potential over a corpus, saving each row as it ends.

A potential's folder holds `run.json` (what was asked for) and `rows.jsonl` (what has ended).
An eform model is copied there too, as its name may mean another model in a later release.
"""

import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eform.data.corpus import Corpus
from eform.errors import InputError
from eform.evaluation.ordering.outcomes import run_jobs
from eform.jobs.resume import only_writer, require_same
from eform.potential.ase_potential import Potential
from eform.progress import logged_progress
from eform.relax.ase_optimizers import MODES
from eform.relax.options import RelaxOptions
from eform.storage import atomic_path, naming_full_disk, read_record, write_json, write_text

FORMAT = 1
RELAX_KEYS = ("optimizer", "fmax", "steps")  # the protocol leaves no other option open
MODEL_COPY = "model.safetensors"
Row = dict[str, Any]


def run_potential(
    potential: Potential,
    corpus: Corpus,
    modes: Sequence[str],
    out_dir: Path,
    settings: RelaxOptions,
    *,
    relax_max_atoms: int | None = None,
    workers: int = 1,
    timeout: float = 3600,
    batch_rows: int = 1,
) -> None:
    """Compute the rows that `out_dir` does not hold yet. See `run_jobs` for `batch_rows`.

    The potential's record holds its `identity`, which is whatever decides its results. Where they
    are known, `seen` lists the single-element prototypes that it learnt from. An eform model
    has a `file`, and may be `named`.
    """
    if not modes or set(modes) - set(MODES):
        raise InputError(f"modes must come from {', '.join(MODES)}, not {list(modes)}")
    if min(workers, batch_rows) < 1 or timeout <= 0:
        raise InputError("workers, batch_rows and timeout must be positive")
    folder = potential_folder(out_dir, potential.record["name"])
    with only_writer(folder):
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
        if (model := potential.record.get("file")) and model != folder / MODEL_COPY:
            with atomic_path(folder / MODEL_COPY) as scratch:
                shutil.copyfile(model, scratch)
        # Rewriting drops a line that a kill cut short.
        write_text(folder / "rows.jsonl", "".join(json.dumps(row) + "\n" for row in saved.values()))
        todo = [
            (row, mode) for mode in wanted for row in wanted[mode] if (mode, row.id) not in saved
        ]
        jobs = [(row.crystal.to_atoms(), mode) for row, mode in todo]
        outcomes = run_jobs(jobs, potential.make, settings, workers, timeout, batch_rows)
        with (
            naming_full_disk(path := folder / "rows.jsonl"),
            path.open("a", encoding="utf-8") as file,
        ):
            for index, outcome in logged_progress(outcomes, folder.name, len(jobs)):
                row, mode = todo[index]
                print(json.dumps({"mode": mode, "id": row.id, **outcome}), file=file, flush=True)


def potential_folder(out_dir: Path, name: str) -> Path:
    if not re.fullmatch(r"\w[\w.+-]*", name):
        raise InputError(f"the name {name!r} may hold letters, digits and . + - _ only")
    return out_dir / "potentials" / name


def stored_plan(folder: Path) -> dict[str, Any]:
    """What was asked of the potential whose rows this folder holds; empty if it has none."""
    return read_record(folder / "run.json", FORMAT) if _saved_rows(folder) else {}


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
    settings: RelaxOptions,
    planned: dict[str, list[str]],
    resuming: bool,
) -> None:
    fixed = {
        "potential": potential.record["identity"],
        "corpus": {"name": corpus.name, "fingerprint": corpus.fingerprint},
        "relax": {name: getattr(settings, name) for name in RELAX_KEYS},
    }
    named = potential.record.get("named")
    if resuming:
        earlier = read_record(folder / "run.json", FORMAT)
        require_same(folder, earlier, fixed, "choose another out_dir or potential.name")
        named = earlier.get("named", named)
        for mode, ids in earlier["planned"].items():
            planned[mode] = list(dict.fromkeys(ids + planned.get(mode, [])))
    plan = {"format": FORMAT, "name": folder.name, **fixed, "seen": potential.record.get("seen")}
    write_json(folder / "run.json", {**plan, "named": named, "planned": planned})
