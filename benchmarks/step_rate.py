"""A training step's arithmetic per second, as a share of that of 2048² matrix products.

The time is a whole step of `experiment=cpu`: its batch, both passes, the optimiser and Lightning.
The work is the network's matrix products on real crystals, nodes and edges: no padding, no empty
slots, and nothing of the optimiser's.
"""

import json
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from common import data_arguments, data_parser, fold_zero, run_eform

from eform.crystal.neighbors import GraphSettings
from eform.data.graph_cache import GraphCache
from eform.model.bases import RADIAL_SIZE
from eform.model.network import NetworkSettings
from eform.training.batches import FoldData
from eform.training.settings import OptimizerSettings, RunSettings

SIZE = 2048
STEPS, UNTIMED_STEPS = 200, 20


def product_rate(dtype: torch.dtype) -> float:
    """In FLOP/s: the median of 50 products."""
    matrix, seconds = torch.randn(SIZE, SIZE).to(dtype), []
    for _ in range(50):
        started = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - started)
    return 2 * SIZE**3 / np.median(seconds)


def step_flop(arrays: dict[str, np.ndarray], model: NetworkSettings) -> float:
    counts = (np.linalg.norm(arrays["vector"], axis=-1) < arrays["radius"][:, None]).sum(axis=1)
    crystals, nodes, edges, angles = (
        len(arrays["nodes"]),
        len(counts),
        counts.sum(),
        counts @ counts,
    )
    atom, edge, invariants = model.width, model.edge_width, model.angle_channels * model.degree
    block = (
        edges * edge * (3 * edge + model.angle_channels + invariants)
        + nodes * atom * 4 * (edge + atom)
        + crystals * 2 * atom**2
    )
    # The backward pass has two products for each, but one where a factor is fixed geometry.
    with_fixed = RADIAL_SIZE * (edges * edge + nodes * atom) + model.blocks * angles * invariants
    return 2.0 * (3 * (model.blocks * block + nodes * atom**2) + 2 * with_fixed)


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    data, split = fold_zero(options.data)
    with tempfile.TemporaryDirectory() as folder:
        run_eform(
            *("train", *data_arguments(options.data), "experiment=cpu", "test=false"),
            *("schedule.unit=steps", f"schedule.length={STEPS}", f"run_dir={folder}"),
            *(f"trainer.threads={options.threads}", "trainer.validations=1"),
        )
        run = Path(folder) / "fold_0"
        config = yaml.safe_load((run / "config.yaml").read_bytes())
        precision = json.loads((run / "metrics.json").read_bytes())["training"]["precision"]
        seconds = pd.read_csv(run / "history.csv").set_index("steps").seconds
    products = product_rate(torch.bfloat16 if precision == "bf16" else torch.float32)

    graphs = GraphCache(data.folder, GraphSettings(**config["graph"]), config["symmetry"])
    settings = RunSettings("", optimizer=OptimizerSettings(**config["optimizer"]))
    plan = FoldData(data.table, graphs, split.train, settings).plan()
    model = NetworkSettings(**config["model"])
    flop = sum(step_flop(graphs.arrays(r), model) for r, _ in islice(plan, UNTIMED_STEPS, STEPS))
    elapsed = seconds[STEPS] - seconds[UNTIMED_STEPS]
    print(f"{precision} on {options.threads} threads: products {products / 1e9:.0f} GFLOP/s")
    print(
        f"a step takes {1000 * elapsed / (STEPS - UNTIMED_STEPS):.1f} ms: "
        f"{flop / elapsed / 1e9:.0f} GFLOP/s, {flop / elapsed / products:.1%}"
    )


if __name__ == "__main__":
    main()
