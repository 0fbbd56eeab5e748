"""A Morse model around each minimum: forces and stress, from relaxed structures alone.

A training structure is a DFT minimum. We disturb it, and label the result by Morse springs that
are at rest in the DFT geometry. The springs' stiffness is a guess; where their minimum lies is not.
"""

from typing import NamedTuple

import numpy as np

from eform.data.table import CrystalTable
from eform.errors import InputError, require
from eform.structure.checks import check_geometry
from eform.structure.neighbors import Cutoff, GraphSettings
from eform.structure.record import Crystal
from eform.training.batches.edges import atom_arrays
from eform.training.batches.frames import labelled
from eform.training.config.settings import SpringSettings

AT_REST_SHARE = 0.15
FAR_SHARE, FAR_FACTOR = 0.15, 2.5
MAX_STIFFNESS_FACTOR = 20.0  # the r⁻⁵ law overshoots for bonds to hydrogen
STRESS_PER_FORCE = 0.1  # Å⁻²: a limit of 0.2 eV/Å on forces goes with 3 GPa on the stress


class Disturbance(NamedTuple):
    """Moves [n, 3] in Å, followed by a symmetric deformation [3, 3]."""

    moves: np.ndarray
    deformation: np.ndarray

    def apply(self, crystal: Crystal) -> Crystal:
        positions = (crystal.positions + self.moves) @ self.deformation
        return Crystal(crystal.numbers, positions, crystal.cell @ self.deformation)


def draw_disturbance(atoms: int, settings: SpringSettings, rng: np.random.Generator) -> Disturbance:
    """Mostly small, so that the minimum is sharp; sometimes far, so that it is the lowest near."""
    kind = rng.random()
    reach = 0.0 if kind < AT_REST_SHARE else FAR_FACTOR if kind > 1 - FAR_SHARE else 1.0
    rattle, shear, strain = reach * rng.random(3)
    shape = rng.normal(size=(3, 3))
    shape = (shape + shape.T) / 2 - np.trace(shape) / 3 * np.eye(3)
    logarithm = shear * settings.shear * shape
    logarithm += strain * settings.strain * rng.choice([-1, 1]) * np.eye(3)
    values, axes = np.linalg.eigh(logarithm)
    moves = rattle * settings.rattle * rng.normal(size=(atoms, 3))
    return Disturbance(moves, (axes * np.exp(values)) @ axes.T)


def morse_labels(
    graph: dict[str, np.ndarray], disturbances: list[Disturbance], settings: SpringSettings
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rise in energy [G] and the virial [G, 3, 3], both in eV/atom, and the forces [N, 3]."""
    receiver, sender, vector = (graph[f"pair_{name}"] for name in ("receiver", "sender", "vector"))
    atoms, sizes, owner = len(graph["numbers"]), graph["nodes"], graph["batch"][receiver]
    moves = np.concatenate([one.moves for one in disturbances])
    deformations = np.array([one.deformation for one in disturbances])
    undeformed = np.einsum("pi,pij->pj", vector, np.linalg.inv(deformations)[owner])
    rest = np.linalg.norm(undeformed - moves[sender] + moves[receiver], axis=1)
    length = np.linalg.norm(vector, axis=1)

    nearest = np.full(atoms, np.inf)
    np.minimum.at(nearest, receiver, rest)
    factor = 1 / ((rest / 2.5) ** 5 + 1 / MAX_STIFFNESS_FACTOR)
    stiffness = settings.stiffness * factor * np.exp(-4 * (rest / nearest[receiver] - 1))
    # Bonds alone leave tilts and shears free, and a relaxation would drift along them.
    stiffness += settings.floor / rest**2
    decay = 3 / rest
    depth, closeness = stiffness / (4 * decay**2), np.exp(-decay * (length - rest))
    by_pair = (2 * depth * decay * (1 - closeness) * closeness / length)[:, None] * vector

    rise = np.bincount(owner, depth * (1 - closeness) ** 2, len(sizes)) / sizes
    forces, virial = np.zeros((atoms, 3)), np.zeros((len(sizes), 3, 3))
    np.add.at(forces, receiver, by_pair)
    np.subtract.at(forces, sender, by_pair)
    np.add.at(virial, owner, by_pair[:, :, None] * vector[:, None, :])
    # Layered and molecular crystals have hardly any springs to hold their volume.
    swelling = np.log(np.linalg.det(deformations))
    virial = virial / sizes[:, None, None] + settings.bulk * swelling[:, None, None] * np.eye(3)
    return rise + settings.bulk / 2 * swelling**2, virial, forces


def minima(table: CrystalTable, rows: np.ndarray, settings: SpringSettings) -> np.ndarray:
    """`rows`, without those whose own forces or stress show that they are not at rest."""
    if settings.max_force is None:
        return rows
    moving = table.largest_forces()[rows] > settings.max_force
    if table.stress is not None:
        limit = STRESS_PER_FORCE * settings.max_force
        moving |= (np.abs(table.stress[rows]) > limit).any(axis=(1, 2))
    return np.asarray(rows[~moving & np.isfinite(table.labels[rows])])


class MorseBatches:
    """Disturbed copies of the given training rows, in batches of one shape."""

    def __init__(
        self, table: CrystalTable, rows: np.ndarray, graph: GraphSettings, settings: SpringSettings
    ) -> None:
        self.table, self.graph, self.settings = table, graph, settings
        rows = minima(table, rows, settings)
        require(len(rows) > 0, "no training row is a minimum: set springs.enabled=false")
        self.rows = rows[table.sizes[rows] <= settings.max_atoms]
        if not len(self.rows):
            raise InputError(
                f"no training row has {settings.max_atoms} atoms or fewer: raise springs.max_atoms"
            )
        self.sizes = table.sizes[self.rows]
        chance = self.sizes**-0.5
        elemental = np.count_nonzero(table.compositions(self.rows), axis=1) == 1
        natural = chance[elemental].sum() / chance.sum()
        if 0 < natural < (share := settings.elemental_share):
            chance[elemental] *= share / (1 - share) * (1 - natural) / natural
        self.cumulative = np.cumsum(chance)
        self.slots = max(settings.batch_atoms // 4, 1)

    def draw(self, rng: np.random.Generator, padded: bool = True) -> dict[str, np.ndarray]:
        """A graph's arrays, with `label`, `virial` and `forces`."""
        rows, disturbances = [], []
        room = self.settings.batch_atoms
        picks = np.searchsorted(self.cumulative, rng.random(self.slots) * self.cumulative[-1])
        for row, size in zip(self.rows[picks], self.sizes[picks], strict=True):
            if size > room:
                continue
            rows.append(row)
            disturbances.append(draw_disturbance(size, self.settings, rng))
            room -= size
        try:
            graph = self._graph_arrays(rows, disturbances)
        except InputError:  # two atoms were thrown together
            disturbances = list(map(self._or_at_rest, rows, disturbances))
            graph = self._graph_arrays(rows, disturbances)
        # Another network's cutoff must not change the labels.
        is_other = isinstance(self.graph, Cutoff)
        springs = self._graph_arrays(rows, disturbances, GraphSettings()) if is_other else graph
        rise, virial, forces = morse_labels(springs, disturbances, self.settings)
        shape = (self.settings.batch_atoms, self.slots) if padded else None
        return labelled(graph, self.table.labels[rows] + rise, virial, forces, shape)

    def _graph_arrays(
        self, rows: list[int], disturbances: list[Disturbance], graph: GraphSettings | None = None
    ) -> dict[str, np.ndarray]:
        pairs = zip(rows, disturbances, strict=True)
        crystals = [disturbance.apply(self.table.crystal(row)) for row, disturbance in pairs]
        for crystal in crystals:
            check_geometry(crystal)
        return atom_arrays(crystals, graph or self.graph)

    def _or_at_rest(self, row: int, disturbance: Disturbance) -> Disturbance:
        try:
            self._graph_arrays([row], [disturbance])
        except InputError:
            return Disturbance(np.zeros_like(disturbance.moves), np.eye(3))
        return disturbance
