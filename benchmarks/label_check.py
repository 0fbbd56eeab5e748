"""Count the frames in labels/, and label a random sample of them again to compare."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from common import data_parser, fold_zero

from eform.labelling.dynamics import evaluate
from eform.labelling.nequix import Nequix
from eform.labelling.recipe import REMOVED
from eform.labelling.shard_file import PATTERN, Shard
from eform.labelling.shards import find_parents
from eform.potential.named import file_hash

ROOT = Path(__file__).parents[1]


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--labels", type=Path, default=ROOT / "labels")
    parser.add_argument("--teachers", type=Path, help="a folder of .nqx files; without, only count")
    parser.add_argument("--fast", action="store_true", help="use labels/teacher, not the package")
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    shards = [Shard.read(path) for path in sorted(options.labels.rglob(PATTERN))]
    frames = pd.concat([describe(shard).assign(shard=n) for n, shard in enumerate(shards)])
    totals = {"frames": ("atoms", "size"), "atoms": ("atoms", "sum")}
    for columns in (["folder", "teacher"], ["kind", "teacher"], ["teacher"]):
        print(frames.groupby(columns).agg(**totals).to_string(), end="\n\n")
    size = sum(shard.path.stat().st_size for shard in shards)
    print(f"In all: {len(frames):,} frames, {frames.atoms.sum():,} atoms, {size / 1e6:.1f} MB")
    if not options.teachers:
        return

    data, split = fold_zero(options.data)
    parents = find_parents(shards, data.table, split.train)
    if any(
        rows.min() < 0 for one, rows in zip(shards, parents, strict=True) if not one.is_invented
    ):
        raise SystemExit("some parents are not training rows of fold 0")
    sys.path.insert(0, str(ROOT))
    from labels.teacher import FastNequix

    teachers = {
        file_hash(path): FastNequix(path) if options.fast else Nequix(model_path=str(path))
        for path in options.teachers.glob("*.nqx")
    }
    differences = []
    for number, chosen in frames.sample(options.frames, random_state=options.seed).groupby("shard"):
        shard, stored = shards[number], list(shards[number].frames())
        for parent, frame in (stored[index] for index in chosen.index):
            if shard.is_invented:
                crystal = frame.recipe.build(shard.invented_parents[parent])
            else:
                crystal = frame.recipe.build(data.table.crystal(parents[number][parent]))
            again = evaluate(teachers[shard.record["teacher"]["weights_sha256"]], crystal)
            differences.append(
                {
                    "folder": shard.path.parent.name,
                    "energy, meV/atom": abs(again.energy / len(crystal) - frame.energy),
                    "force, meV/Å": np.abs(again.forces - frame.forces).mean(),
                    "size of force": np.abs(again.forces).mean(),
                    "stress, meV/Å³": np.abs(again.stress - frame.stress).mean(),
                    "size of stress": np.abs(again.stress).mean(),
                }
            )
    table = pd.DataFrame(differences).set_index("folder") * 1000
    print("Mean differences, which include the rounding of stored labels:")
    print(
        pd.concat([table, table.rename(lambda _: "all")])
        .groupby("folder")
        .mean()
        .round(3)
        .to_string()
    )


def describe(shard: Shard) -> pd.DataFrame:
    """A line for each frame."""
    sites, present = shard.arrays["sites"], shard.arrays["elements"] != REMOVED
    return pd.DataFrame(
        {
            "folder": shard.path.parent.name,
            "teacher": shard.record["teacher"]["name"],
            "kind": np.array(shard.record["kinds"])[shard.arrays["kind"]],
            "atoms": np.add.reduceat(present, np.cumsum(sites) - sites, dtype=int),
        }
    )


if __name__ == "__main__":
    main()
