"""Crystals, data sets, models and servers that several tests use."""

import csv
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from ase import Atoms
from ase.build import bulk

from eform.data.sources import DataSettings
from eform.network.eform import Network, NetworkSettings
from eform.potential.file import Model
from eform.potential.named import NAMED
from eform.structure.neighbors import GraphSettings
from eform.training.config.settings import (
    OptimizerSettings,
    RunSettings,
    ScheduleSettings,
    SpringSettings,
    TrainerSettings,
)

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
SHARED = ROOT.parent / "shared"
FROZEN_MODEL = NAMED["matbench"].earlier[0]
NOBLE_GASES = {2, 10, 18, 36, 54, 86}
SMALL = NetworkSettings(blocks=2, width=16, edge_width=8, angle_channels=2, degree=3)


def random_network(settings):
    """Untrained, with every weight non-zero, so that each part of the network bears on energies."""
    torch.manual_seed(0)
    network = Network(settings)
    for name, parameter in network.named_parameters():
        if not parameter.any() and name != "offsets":
            torch.nn.init.normal_(parameter, std=0.3)
    return network


def random_model():
    network = random_network(SMALL)
    elements = [number for number in range(1, 95) if number not in NOBLE_GASES]
    return Model(network, GraphSettings(12), elements, {"relaxes": True})


def salt():
    return bulk("NaCl", "rocksalt", 5.64, cubic=True)


def random_crystal(seed):
    """A triclinic cell of 1 to 6 atoms, none of them close."""
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 7)
    while True:
        shape = np.eye(3) + rng.normal(scale=0.2, size=(3, 3))
        cell = shape * np.cbrt(count * rng.uniform(12, 60) / abs(np.linalg.det(shape)))
        numbers = rng.choice([3, 8, 14, 26, 55], count)
        atoms = Atoms(numbers, scaled_positions=rng.random((count, 3)), cell=cell, pbc=True)
        distances = atoms.repeat(2).get_all_distances(mic=True)
        if distances[~np.eye(len(distances), dtype=bool)].min() > 1.4:
            return atoms


def toy_rows(count=60, seed=0):
    """Rock salts, whose label is a smooth function of the elements and the cell."""
    rng = np.random.default_rng(seed)
    rows = []
    for index in range(count):
        metal, anion = rng.choice(["Li", "Na", "K", "Mg"]), rng.choice(["F", "Cl", "O"])
        atoms = bulk(metal + anion, "rocksalt", a := rng.uniform(4.4, 6.0))
        label = -1 - 0.03 * atoms.numbers.sum() + 0.8 * (a - 5) ** 2
        rows.append({"id": f"toy-{index}", "atoms": atoms, "e_form": label, "test_fold": index % 5})
    return rows


def write_parquet(path, rows):
    records = [
        {
            **{key: value for key, value in row.items() if key != "atoms"},
            "lattice": row["atoms"].cell.array.ravel().tolist(),
            "numbers": row["atoms"].numbers.tolist(),
            "frac_coords": row["atoms"].get_scaled_positions().ravel().tolist(),
        }
        for row in rows
    ]
    pq.write_table(pa.Table.from_pylist(records), path)
    return path


def toy_settings(run_dir, data, steps=12, **changes):
    settings = RunSettings(
        str(run_dir),
        data=DataSettings("file", str(data), check_labels=False),  # the labels are made up
        graph=GraphSettings(8),
        model=SMALL,
        schedule=ScheduleSettings(steps, "steps", 2),
        optimizer=OptimizerSettings(lr=0.02, batch_nodes=32),
        springs=SpringSettings(enabled=True, batch_atoms=8, max_atoms=4),
        trainer=TrainerSettings("cpu", precision="fp32", compile=False, validations=2),
    )
    return replace(settings, **changes)


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def eform_command(*arguments):
    return [sys.executable, "-m", "eform", *map(str, arguments)]


def run_eform(*arguments, **options):
    command = eform_command(*arguments)
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def local_server(answer):
    """Serve `answer(request)`, a status and a body, on this machine. Yields its URL and its log."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            status, body = answer(self)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
