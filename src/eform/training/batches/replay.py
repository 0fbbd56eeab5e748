"""Frames that the starting model labels itself, so that fine-tuning keeps what it knew."""

import hashlib
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from ase.data import covalent_radii

from eform.cache import cached_folder
from eform.data.table import CrystalTable, Row
from eform.errors import InputError
from eform.io.reader import read_paths
from eform.potential.model import Model
from eform.potential.predictor import Predictor
from eform.structure.record import Crystal, as_crystal
from eform.training.batches.frames import Frames
from eform.training.batches.morse import draw_disturbance
from eform.training.config.settings import RunSettings, SpringSettings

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
HELD_OUT_SHARE = 0.1  # further frames, which tell how much the run has forgotten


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
        alone = Model(start.network, start.graph, start.elements, {"relaxes": True})
        predictor = Predictor(alone, engine=settings.trainer.engine)
        CrystalTable.from_rows(_rows(predictor, given, elements, count, options.rattle)).save(into)

    count = options.frames + math.ceil(HELD_OUT_SHARE * options.frames)
    key = ["replay", weights.hexdigest(), elements, count, options.rattle]
    table = CrystalTable.open(cached_folder("tables", key, build))
    is_learnt = table.ids.astype(int) < options.frames
    return Frames(table, np.flatnonzero(is_learnt), np.flatnonzero(~is_learnt), start.graph)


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


def _rows(
    predictor: Predictor, given: list[Crystal], elements: list[int], count: int, rattle: float
) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for number in range(count):
        parent = given[rng.integers(len(given))] if given else _invent(predictor, elements, rng)
        if parent is None:
            continue
        crystal = draw_disturbance(len(parent), SpringSettings(rattle=rattle), rng).apply(parent)
        (result,) = predictor.evaluate([crystal], forces=True)
        if not isinstance(result, InputError) and result.virial is not None:
            stress = result.virial / crystal.volume
            yield Row(str(number), crystal, result.value, -1, result.forces, stress)


def _invent(predictor: Predictor, elements: list[int], rng: np.random.Generator) -> Crystal | None:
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
    results = zip(predictor.evaluate(scan), scan, strict=True)
    valid = [(one.value, cell) for one, cell in results if not isinstance(one, InputError)]
    return min(valid, key=lambda pair: pair[0])[1] if valid else None
