"""Frames that the starting model labels itself, so that fine-tuning keeps what it knew."""

import hashlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from ase.data import covalent_radii

from eform.data.cache import cached_folder
from eform.data.graph_cache import GraphCache
from eform.data.table import CrystalTable, Row
from eform.errors import InputError
from eform.io.reader import read_paths
from eform.native.choice import choose_engine
from eform.native.evaluation import Engine, Evaluation
from eform.potential.file import Model
from eform.structure.record import Crystal, as_crystal
from eform.training.batches.frames import Frames
from eform.training.batches.morse import SpringSettings, draw_disturbance
from eform.training.config.settings import RunSettings

FCC = (1 - np.eye(3)) / 2
# Lattices and sites: fcc, CsCl, rock salt, zinc blende, fluorite, Heusler, perovskite.
# Each site has its species' index; the species are drawn at random, and may be the same.
PROTOTYPES = (
    (FCC, [[0, 0, 0]], [0]),
    (np.eye(3), [[0, 0, 0], [0.5] * 3], [0, 1]),
    (FCC, [[0, 0, 0], [0.5] * 3], [0, 1]),
    (FCC, [[0, 0, 0], [0.25] * 3], [0, 1]),
    (FCC, [[0, 0, 0], [0.25] * 3, [0.75] * 3], [0, 1, 1]),
    (FCC, [[0, 0, 0], [0.25] * 3, [0.75] * 3, [0.5] * 3], [0, 1, 1, 2]),
    (np.eye(3), [[0, 0, 0], [0.5] * 3, *FCC], [0, 1, 2, 2, 2]),
)
ANIONS = (1, 7, 8, 9, 16, 17)
ANION_SHARE = 0.5  # most known crystals hold one, and few random draws would
# The least distance over the sum of covalent radii; the model picks the one of lowest energy.
CONTACTS = np.linspace(0.8, 1.3, 7)


def replay_frames(settings: RunSettings, start: Model, elements: list[int]) -> Frames:
    """`start` has its offsets on the new data's scale; `elements` are those that it has learnt."""
    options, weights = settings.replay, hashlib.sha256()
    for tensor in start.network.state_dict().values():
        weights.update(tensor.cpu().numpy().tobytes())
    given = _read(Path(options.path).expanduser(), elements) if options.path else []
    for crystal in given:
        for array in (crystal.numbers, crystal.positions, crystal.cell):
            weights.update(array.tobytes())

    def build(into: Path) -> None:
        engine = choose_engine(start.network, start.graph, settings.trainer.engine)
        CrystalTable.from_rows(_rows(engine, given, elements, options.frames)).save(into)

    folder = cached_folder("tables", ["replay", weights.hexdigest(), options.frames], build)
    table, graphs = CrystalTable.open(folder), GraphCache(folder, start.graph, 0.0, forces=True)
    return Frames(table, graphs, np.arange(len(table)), np.arange(0))


def _read(path: Path, elements: list[int]) -> list[Crystal]:
    crystals = []
    for entry in islice(read_paths([path]), 100_000):
        if entry.atoms is None:
            raise InputError(f"{entry.source}: {entry.error}")
        if set(entry.atoms.numbers.tolist()) <= set(elements):
            crystals.append(as_crystal(entry.atoms))
    if not crystals:
        raise InputError(f"every structure in {path} holds an element that init_from never saw")
    return crystals


def _rows(engine: Engine, given: list[Crystal], elements: list[int], count: int) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for number in range(count):
        parent = given[rng.integers(len(given))] if given else _invent(engine, elements, rng)
        if parent is None:
            continue
        crystal = draw_disturbance(len(parent), SpringSettings(), rng).apply(parent)
        (result,) = engine.evaluate([crystal], forces=True)
        if isinstance(result, Evaluation) and result.virial is not None:
            stress = result.virial / crystal.volume
            yield Row(str(number), crystal, result.energies.mean(), -1, result.forces, stress)


def _invent(engine: Engine, elements: list[int], rng: np.random.Generator) -> Crystal | None:
    """A simple crystal of random elements, near the volume that the model finds best."""
    lattice, sites, species = PROTOTYPES[rng.integers(len(PROTOTYPES))]
    drawn, anions = rng.choice(elements, max(species) + 1), np.intersect1d(ANIONS, elements)
    if len(drawn) > 1 and len(anions) and rng.random() < ANION_SHARE:
        drawn[-1] = rng.choice(anions)
    unit = Crystal(drawn[species], np.array(sites) @ lattice, lattice)
    steps = np.stack(np.meshgrid(*[[-1, 0, 1]] * 3), axis=-1).reshape(-1, 3) @ lattice
    gaps = np.linalg.norm(unit.positions[:, None, None] - unit.positions[:, None] - steps, axis=-1)
    radii = covalent_radii[unit.numbers]
    touching = ((radii[:, None] + radii)[:, :, None] / np.where(gaps > 1e-6, gaps, np.inf)).max()
    scan = [Crystal(unit.numbers, unit.positions * a, lattice * a) for a in touching * CONTACTS]
    results = zip(engine.evaluate(scan), scan, strict=True)
    valid = [(one.energies.mean(), cell) for one, cell in results if isinstance(one, Evaluation)]
    return min(valid, key=lambda pair: pair[0])[1] if valid else None
