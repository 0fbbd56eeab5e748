"""A training step's arithmetic per second, as a share of that of 2048² matrix products.

The time is a whole step of `experiment=cpu`: its batch, both passes, the optimiser and Lightning.
The work is the network's matrix products on real crystals, nodes and edges: no padding, no empty
slots, and nothing of the optimiser's. A step with force terms is one of `experiment=relax`.
"""

import json
import subprocess
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml
from checkouts import add_checkout_option, checkouts, environment
from common import data_arguments, data_parser, fold_zero, run_eform

from eform.data.folds import split_rows
from eform.data.graph_cache import GraphCache
from eform.data.sources import DataSet
from eform.network.bases import RADIAL_SIZE
from eform.network.eform import NetworkSettings
from eform.structure.neighbors import GraphSettings
from eform.training.batches.stream import FoldData
from eform.training.config.settings import OptimizerSettings, RunSettings

SIZE = 2048
STEPS, UNTIMED_STEPS = 60, 20


def product_rate(dtype: torch.dtype) -> float:
    """In FLOP/s: the median of 20 products."""
    matrix, seconds = torch.randn(SIZE, SIZE).to(dtype), []
    for _ in range(20):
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


def timed_run(
    checkout: Path, threads: int, overrides: list[str]
) -> tuple[float, dict[str, Any], str]:
    """The seconds of a step, the run's settings, and its precision."""
    with tempfile.TemporaryDirectory() as folder:
        run_eform(
            *("train", *overrides, "test=false", "validation_rows=100", f"run_dir={folder}"),
            *("schedule.unit=steps", f"schedule.length={STEPS}"),
            *(f"trainer.threads={threads}", "trainer.validations=1"),
            env=environment(checkout, threads),
            stdout=subprocess.DEVNULL,
        )
        run = Path(folder) / "fold_0"
        seconds = pd.read_csv(run / "history.csv").set_index("steps").seconds
        return (
            (seconds[STEPS] - seconds[UNTIMED_STEPS]) / (STEPS - UNTIMED_STEPS),
            yaml.safe_load((run / "config.yaml").read_bytes()),
            json.loads((run / "metrics.json").read_bytes())["training"]["precision"],
        )


def mean_step_flop(data: DataSet, config: dict[str, Any]) -> float:
    rows = split_rows(data.table.test_fold, 0, config["validation_rows"]).train
    graphs = GraphCache(data.folder, GraphSettings(**config["graph"]), config["symmetry"])
    settings = RunSettings("", optimizer=OptimizerSettings(**config["optimizer"]))
    steps = islice(FoldData(data.table, graphs, rows, settings).plan(), UNTIMED_STEPS, STEPS)
    model = NetworkSettings(**config["model"])
    return np.mean([step_flop(graphs.arrays(batch), model) for batch, _ in steps])


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--precision", default="auto", choices=["auto", "fp32", "bf16"])
    add_checkout_option(parser)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    data, _ = fold_zero(options.data)
    common = [*data_arguments(options.data), f"trainer.precision={options.precision}"]
    for name, tree in checkouts(options.beside).items():
        step, config, precision = timed_run(tree, options.threads, [*common, "experiment=cpu"])
        if name == "eform":
            flop = mean_step_flop(data, config)
            products = product_rate(torch.bfloat16 if precision == "bf16" else torch.float32)
            print(
                f"{precision} on {options.threads} threads: products {products / 1e9:.0f} GFLOP/s"
            )
        print(f"{name}: {1000 * step:.0f} ms a step, {flop / step / products:.1%} of that rate")
        step, *_ = timed_run(tree, options.threads, [*common, "experiment=relax", "init_from=null"])
        print(f"{name}: {1000 * step:.0f} ms a step with force terms", flush=True)


if __name__ == "__main__":
    main()
