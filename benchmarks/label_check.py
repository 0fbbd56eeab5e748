"""Label a random sample of stored frames again with the nequix package, and compare."""

from pathlib import Path

import numpy as np
import pooch
from common import data_parser, fold_zero

from eform.labelling.nequix import Nequix
from eform.labelling.shard_file import Shard
from eform.labelling.shards import find_parents, shard_paths


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--labels", type=Path, default=Path(__file__).parents[1] / "labels")
    parser.add_argument("--weights", help="a .nqx file (default: download Nequix-OAM-1)")
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    data, split = fold_zero(options.data)
    teacher, rng = Nequix(model_path=options.weights), np.random.default_rng(options.seed)
    shards = [Shard.read(path) for path in shard_paths([options.labels])]
    weights = {shard.record["teacher"]["weights_sha256"] for shard in shards}
    if weights != {pooch.file_hash(str(teacher.weights_path))}:
        raise SystemExit(f"the shards were labelled with other weights: {weights}")
    parents = find_parents(shards, data.table, split.train)
    if strangers := sum(int((rows < 0).sum()) for rows in parents):
        raise SystemExit(f"{strangers} parents are not training rows of fold 0")
    print(f"All {sum(map(len, parents)):,} parents are training rows; the weights' hash matches")

    sizes = np.array([len(shard.arrays["kind"]) for shard in shards])
    counts = rng.multivariate_hypergeometric(sizes, options.frames)
    differences: dict[str, list[list[float]]] = {"all": []}
    for shard, rows, count in zip(shards, parents, counts, strict=True):
        frames = list(shard.frames())
        for parent, frame in (frames[i] for i in rng.choice(len(frames), count, replace=False)):
            atoms = frame.recipe.build(data.table.crystal(rows[parent])).to_atoms()
            atoms.calc = teacher
            forces = np.abs(atoms.get_forces() - frame.forces)
            energy = abs(atoms.get_potential_energy() / len(atoms) - frame.energy)
            stress = np.abs(atoms.get_stress() - frame.stress).max()
            for kind in ("all", frame.recipe.kind):
                differences.setdefault(kind, []).append(
                    [energy, forces.mean(), forces.max(), stress, np.abs(frame.forces).max()]
                )
    print("Differences, which include the rounding of stored labels:")
    print(
        "| kind | frames | worst energy, meV/atom | force MAE, meV/Å | worst force, meV/Å "
        "| worst stress, meV/Å³ | largest force, eV/Å |"
    )
    for kind, values in differences.items():
        worst, mean = 1000 * np.max(values, axis=0), 1000 * np.mean(values, axis=0)
        cells = (f"{value:.3g}" for value in (worst[0], mean[1], *worst[2:4], worst[4] / 1000))
        print(f"| {kind} | {len(values)} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
