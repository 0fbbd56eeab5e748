"""A shard on disk: NumPy arrays of whole numbers, and a JSON record of who labelled them."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eform.data.table import CrystalTable
from eform.errors import InputError
from eform.labelling.family import Frame
from eform.labelling.recipe import KINDS, REMOVED, Recipe, geometry_hash
from eform.storage import atomic_path, check_format

FORMAT = 1
PATTERN = "shard-*.npz"
ENERGY_STEP = 2e-5  # eV/atom
# A frame's forces and stress count steps of these times a power of two.
FORCE_STEP = 5e-4  # eV/Å
STRESS_STEP = 1e-5  # eV/Å³
LEVELS = 1000  # at most, from zero to the frame's largest component


def shard_path(folder: Path, number: int) -> Path:
    return folder / f"shard-{number:04d}.npz"


@dataclass(frozen=True)
class Shard:
    """Each parent's frames are adjacent, and begin with the parent at rest."""

    path: Path
    record: dict[str, Any]
    arrays: Mapping[str, np.ndarray]

    @classmethod
    def read(cls, path: Path) -> "Shard":
        try:
            with np.load(path, allow_pickle=False) as file:
                record = json.loads(file["record"].tobytes())
                arrays = dict(file)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} is damaged: delete it, and label again") from error
        check_format(record, FORMAT, path)
        return cls(path, record, arrays)

    @property
    def parents(self) -> list[tuple[str, int, int]]:
        """Each parent's id, fingerprint and geometry hash."""
        ids = json.loads(self.arrays["parent_ids"].tobytes())
        hashes = (
            self.arrays[name].tolist() for name in ("parent_fingerprints", "parent_geometries")
        )
        return list(zip(ids, *hashes, strict=True))

    @property
    def rest_energies(self) -> np.ndarray:
        """The teacher's energy of each parent, in eV/atom."""
        return ENERGY_STEP * self.arrays["energy"][self.arrays["kind"] == KINDS.index("rest")]

    def frames(self) -> Iterator[tuple[int, Frame]]:
        """Each frame with the teacher's raw numbers, after the index of its parent."""
        arrays, site, atom = self.arrays, 0, 0
        parents = np.cumsum(arrays["kind"] == KINDS.index("rest")) - 1
        names = ("kind", "sites", "cut", "gap", "move_step", "energy", "force_power")
        columns = zip(parents.tolist(), *(arrays[name].tolist() for name in names), strict=True)
        stresses = arrays["stress"] * (STRESS_STEP * 2.0 ** arrays["stress_power"][:, None])
        for index, (parent, kind, sites, cut, gap, step, energy, power) in enumerate(columns):
            elements, moves = (arrays[name][site : site + sites] for name in ("elements", "moves"))
            supercell, strain = arrays["supercell"][index], arrays["strain"][index]
            recipe = Recipe(KINDS[kind], supercell, cut, gap, strain, elements, step, moves)
            atoms = int(np.count_nonzero(elements != REMOVED))
            forces = arrays["forces"][atom : atom + atoms] * (FORCE_STEP * 2.0**power)
            site, atom = site + sites, atom + atoms
            yield parent, Frame(recipe, ENERGY_STEP * energy, forces, stresses[index])


def write_shard(
    path: Path,
    record: Mapping[str, Any],
    table: CrystalTable,
    families: Mapping[int, Sequence[Frame]],
) -> None:
    """`families` holds the frames of each row of the table, the one at rest first."""
    rows = np.array(list(families))
    frames = [frame for family in families.values() for frame in family]
    recipes = [frame.recipe for frame in frames]
    force_powers, forces = zip(*(_round(f.forces, FORCE_STEP) for f in frames), strict=True)
    stress_powers, stresses = zip(*(_round(f.stress, STRESS_STEP) for f in frames), strict=True)
    arrays: dict[str, Any] = {
        "record": _as_bytes({"format": FORMAT, **record}),
        "parent_ids": _as_bytes(table.ids[rows].tolist()),
        "parent_fingerprints": table.fingerprints(rows),
        "parent_geometries": np.array([geometry_hash(table.crystal(r)) for r in rows], np.uint32),
        "kind": np.array([KINDS.index(recipe.kind) for recipe in recipes], np.uint8),
        "sites": np.array([len(recipe.elements) for recipe in recipes], np.uint16),
        "supercell": np.array([recipe.supercell for recipe in recipes], np.int8),
        "cut": np.array([recipe.cut for recipe in recipes], np.uint8),
        "gap": np.array([recipe.gap for recipe in recipes], np.uint8),
        "strain": np.array([recipe.strain for recipe in recipes], np.int16),
        "move_step": np.array([recipe.move_step for recipe in recipes], np.uint16),
        "elements": np.concatenate([recipe.elements for recipe in recipes]),
        "moves": np.concatenate([recipe.moves for recipe in recipes]),
        "energy": np.rint([frame.energy / ENERGY_STEP for frame in frames]).astype(np.int64),
        "force_power": np.array(force_powers, np.uint8),
        "forces": np.concatenate(forces),
        "stress_power": np.array(stress_powers, np.uint8),
        "stress": np.array(stresses),
    }
    with atomic_path(path) as scratch:
        np.savez_compressed(scratch, **arrays)


def _round(values: np.ndarray, step: float) -> tuple[int, np.ndarray]:
    power = int(np.ceil(np.log2(max(np.abs(values).max() / (LEVELS * step), 1))))
    return power, np.rint(values / (step * 2.0**power)).astype(np.int16)


def _as_bytes(content: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(content).encode(), dtype=np.uint8)
