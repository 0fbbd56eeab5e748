"""Merge potentials' saved rows into one set of tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eform.data.corpus import Corpus
from eform.errors import InputError
from eform.evaluation.ordering.metrics import (
    METRICS,
    macro,
    micro,
    paired_difference,
    score_elements,
)
from eform.evaluation.ordering.runner import read_potential
from eform.relax.ase_optimizers import MODES
from eform.storage import write_csv
from eform.structure.symmetry import prototype

LARGE_VOLUME_CHANGE = 0.25
ROW_COLUMNS = [
    *("potential", "mode", "id", "element", "atoms", "seen", "status", "dft", "energy"),
    *("converged", "steps", "volume_change", "displacement", "seconds", "error", "note"),
]
PAIR_COLUMNS = ["mode", "rows", "first", "second", "metric", "difference", "low", "high"]


@dataclass(frozen=True)
class Standings:
    """`seen_by` names the potentials whose training sets decide which rows count as seen."""

    corpus: str
    seen_by: list[str]
    rows: pd.DataFrame
    elements: pd.DataFrame
    leaderboard: pd.DataFrame
    comparisons: pd.DataFrame
    caveat: str | None = None

    def write(self, out_dir: Path) -> None:
        for name in ("rows", "elements", "leaderboard", "comparisons"):
            table = getattr(self, name)
            write_csv(out_dir / f"{name}.csv", list(table.columns), table.to_dict("records"))


def collect(corpus: Corpus, out_dirs: Sequence[Path], seen_by: str | None = None) -> Standings:
    plans, saved = _read(corpus, out_dirs)
    known = [name for name, plan in plans.items() if plan["seen"] is not None]
    if seen_by and seen_by not in known:
        raise InputError(f"seen_by must be a potential with a known training set: {known}")
    known = [seen_by] if seen_by else known
    seen = {kind for name in known for kind in plans[name]["seen"]}
    facts = pd.DataFrame(
        {
            "id": row.id,
            "element": row.element,
            "atoms": len(row.crystal),
            "seen": prototype(row.crystal) in seen if known else None,
            "dft": row.energy,
        }
        for row in corpus.polymorphs
    )
    rows = saved.merge(facts, on="id").reindex(columns=ROW_COLUMNS)
    elements, lines, pairs = [], [], []
    for mode in (mode for mode in MODES if (rows["mode"] == mode).any()):
        in_mode = rows[rows["mode"] == mode]
        shared = in_mode[in_mode.status == "done"].groupby("id").size()
        shared = shared.index[shared == in_mode.potential.nunique()]
        scored, in_order = {}, []
        for name, own in in_mode.groupby("potential"):
            common, unseen = own.id.isin(shared), own.seen.eq(False)
            subsets = {"unseen": unseen, "common": common, "common_unseen": common & unseen}
            scored[name] = {label: score_elements(own[mask]) for label, mask in subsets.items()}
            whole = score_elements(own)
            elements.append(whole.assign(potential=name, mode=mode))
            line = {"potential": name, "mode": mode, **micro(whole), **_counts(own, mode)}
            line |= {"elements": len(whole), **_prefixed("macro", macro(whole))}
            for label, mask in subsets.items():
                count = int((own[mask].status == "done").sum())
                line |= _prefixed(label, {**micro(scored[name][label]), "rows": count})
            in_order.append(line | {"corpus": corpus.name})
        in_order.sort(key=lambda line: -np.nan_to_num(line["mean_spearman"], nan=-2))
        lines += in_order
        pairs += [
            (mode, label, a, b, m, *paired_difference(scored[a][label], scored[b][label], m))
            for a, b in combinations((line["potential"] for line in in_order), 2)
            for label in ("common", "common_unseen")
            for m in METRICS
        ]
    by_element = pd.concat(elements).set_index(["potential", "mode"]).reset_index()
    comparisons = pd.DataFrame(pairs, columns=PAIR_COLUMNS).dropna()
    tables = (rows, by_element, pd.DataFrame(lines), comparisons)
    return Standings(corpus.name, known, *tables, corpus.caveat)


def _read(corpus: Corpus, out_dirs: Sequence[Path]) -> tuple[dict[str, Any], pd.DataFrame]:
    plans: dict[str, dict[str, Any]] = {}
    rows = []
    for out_dir in dict.fromkeys(path.resolve() for path in out_dirs):
        found = sorted(out_dir.glob("potentials/*/run.json"))
        if not found and out_dir != out_dirs[0].resolve():
            raise InputError(f"{out_dir} holds no ordering results")
        for path in found:
            plan, own = read_potential(path.parent)
            name = path.parent.name
            if plan["corpus"]["fingerprint"] != corpus.fingerprint:
                raise InputError(f"{path.parent} is for another corpus: {plan['corpus']['name']}")
            if name in plans:
                raise InputError(f"two results are named {name}: rename the folder {path.parent}")
            if any(other["relax"] != plan["relax"] for other in plans.values()):
                raise InputError(f"{path.parent} has other relax settings than {next(iter(plans))}")
            plans[name] = plan
            rows += [{**row, "potential": name} for row in own]
    if not rows:
        raise InputError(f"{out_dirs[0]} holds no ordering results")
    return plans, pd.DataFrame(rows)


def _counts(rows: pd.DataFrame, mode: str) -> dict[str, float | None]:
    done = rows[rows.status == "done"]
    supported = int((rows.status != "unsupported").sum())
    moved = done.volume_change.astype(float).abs()
    motion = {
        "converged": done.converged.astype(float).mean(),
        "median_volume_change": moved.dropna().median(),
        "large_volume_changes": (moved > LARGE_VOLUME_CHANGE).mean(),
        "median_displacement": done.displacement.dropna().median(),
    }
    return {
        "coverage": len(done) / supported if supported else None,
        "rows": len(done),
        **{name: int((rows.status == name).sum()) for name in ("error", "unsupported", "pending")},
        **(dict.fromkeys(motion) if mode == "sp" else motion),
    }


def _prefixed(prefix: str, values: dict[str, float]) -> dict[str, float]:
    return {f"{prefix}_{name}": value for name, value in values.items()}
