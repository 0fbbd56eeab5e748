"""Do perturbed crystals relax back to their DFT volume and energy, within 60 BFGS steps?"""

import numpy as np
from common import data_parser, fold_zero, perturbed

import eform
from eform.data.table import CrystalTable
from eform.inference.batch_relaxation import relax_many
from eform.inference.relaxation import Relaxed

STEPS, LOST = 60, 0.25


def recover(
    name: str,
    predictor: eform.Predictor,
    table: CrystalTable,
    rows: np.ndarray,
    scales: np.ndarray,
    rng: np.random.Generator,
) -> None:
    crystals = [table.crystal(row) for row in rows]
    starts = [perturbed(c.to_atoms(), s, 0.05, rng) for c, s in zip(crystals, scales, strict=True)]
    ends = dict(relax_many(predictor, starts, steps=STEPS))
    done = {index: end for index, end in ends.items() if isinstance(end, Relaxed)}
    volume = np.full(len(rows), np.inf)
    volume[list(done)] = [
        abs(e.atoms.get_volume() / crystals[i].volume - 1) for i, e in done.items()
    ]
    energy = np.array([end.energy - table.labels[rows[index]] for index, end in done.items()])
    unperturbed = np.abs(predictor.predict(crystals) - table.labels[rows]).mean()
    print(
        f"{name} ({len(rows)}): median volume error {np.median(volume):.2%}, "
        f"over {LOST:.0%} off {(volume > LOST).mean():.1%}, failed {len(rows) - len(done)}, "
        f"converged {sum(end.converged for end in done.values()) / len(rows):.0%}, "
        f"MAE {1000 * np.abs(energy).mean():.1f} meV/atom (mean error {1000 * energy.mean():+.1f}; "
        f"MAE at the DFT geometry {1000 * unperturbed:.1f})",
        flush=True,
    )


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--model")
    parser.add_argument("--seed", type=int, default=0, help="picks the rows and the noise")
    parser.add_argument("--rows", type=int, default=200)
    options = parser.parse_args()
    data, split = fold_zero(options.data)
    table, predictor = data.table, eform.load(options.model)
    rng = np.random.default_rng(options.seed)

    def elemental(rows: np.ndarray) -> np.ndarray:
        return np.count_nonzero(table.compositions(rows), axis=1) == 1

    rows = rng.permutation(split.validation[~elemental(split.validation)])[: options.rows]
    recover(
        "validation compounds", predictor, table, rows, rng.choice([0.96, 1.04], len(rows)), rng
    )
    # There are few elemental validation rows, so each starts from both sides.
    for name, pool in (("validation", split.validation), ("training", split.train)):
        rows = np.repeat(rng.permutation(pool[elemental(pool)])[: options.rows // 2], 2)
        scales = np.resize(np.cbrt([0.85, 1.15]), len(rows))
        recover(f"{name} elements", predictor, table, rows, scales, rng)


if __name__ == "__main__":
    main()
