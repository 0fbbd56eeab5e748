"""A shard on disk: arrays of whole numbers, and a JSON record of who labelled them.

docs/reference/label-shards.md describes the format.
"""

import hashlib
import json
import lzma
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eform.data.table import CrystalTable
from eform.errors import InputError
from eform.labelling.family import Family, Frame
from eform.labelling.invented import INVENTED_STEP
from eform.labelling.recipe import REMOVED, Recipe, geometry_hash
from eform.migrations import newest, upgrade
from eform.migrations.label_shard import STEPS
from eform.storage import atomic_path, check_format
from eform.structure.record import Crystal

PATTERN = "shard-*.npz"
ENERGY_STEP = 1e-4  # eV/atom
# A frame's forces and stress count steps of these times a power of √2.
FORCE_STEP, STRESS_STEP = 5e-4, 1e-5  # eV/Å and eV/Å³
LEAST_POWER, MOST_POWER = -4, 14
# The least number of steps to the mean size of a frame's components.
LEVELS, FINE_LEVELS = 8, 24
FINE_KINDS = ("rest", "small", "phonon", "scaled")
RECIPE_NUMBERS = ("cut", "gap", "move_step", "rattle", "seed")
RECIPE_ARRAYS = ("supercell", "strain", "slide")
_DAMAGE = (ValueError, KeyError, EOFError, OSError, RuntimeError, zipfile.BadZipFile)


class DamagedShard(InputError):
    """The file is cut short, or is not what was written."""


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
        damaged = DamagedShard(f"{path} is damaged: `eform label` makes it again")
        with path.open("rb") as opened:
            try:
                members = np.load(opened, allow_pickle=False)
                stored = {name: np.asarray(values) for name, values in members.items()}
                record = json.loads(stored["record"].tobytes())
            except (*_DAMAGE, zlib.error, lzma.LZMAError) as error:
                raise damaged from error
        check_format(record, newest(STEPS), path)
        if record["format"] > 1 and stored.pop("sha256", np.zeros(0)).tobytes() != _digest(stored):
            raise damaged
        del stored["record"]
        if record["format"] > 1:
            stored = {name: _unpack(planes) for name, planes in stored.items()}
        record = upgrade(record | {"arrays": stored}, STEPS, path)
        return cls(path, record, record.pop("arrays"))

    @property
    def is_invented(self) -> bool:
        """Whether the shard holds its parents itself."""
        return "parent_cells" in self.arrays

    @property
    def parents(self) -> list[tuple[str, int, int]]:
        """The id, fingerprint and geometry hash of each parent from a data set."""
        hashes = (self.arrays[f"parent_{name}"].tolist() for name in ("fingerprints", "geometries"))
        return list(zip(self.record["parent_ids"], *hashes, strict=True))

    @property
    def invented_parents(self) -> list[Crystal]:
        ends = np.cumsum(self.arrays["sites"][self._at_rest])[:-1]
        numbers = np.split(self.arrays["parent_numbers"], ends)
        positions = np.split(INVENTED_STEP * self.arrays["parent_positions"], ends)
        return list(map(Crystal, numbers, positions, INVENTED_STEP * self.arrays["parent_cells"]))

    @property
    def rest_energies(self) -> np.ndarray:
        """The teacher's energy of each parent, in eV/atom."""
        return ENERGY_STEP * self.arrays["energy"][self._at_rest]

    @property
    def _at_rest(self) -> np.ndarray:
        return np.asarray(self.arrays["kind"] == self.record["kinds"].index("rest"))

    def frames(self) -> Iterator[tuple[int, Frame]]:
        """Each frame with the teacher's raw numbers, after the index of its parent."""
        arrays, site, move, atom = self.arrays, 0, 0, 0
        numbers = {name: arrays[name].tolist() for name in RECIPE_NUMBERS}
        force_steps = FORCE_STEP * 2 ** (arrays["force_power"] / 2)
        stresses = arrays["stress"] * STRESS_STEP * 2 ** (arrays["stress_power"][:, None] / 2)
        parents = (np.cumsum(self._at_rest) - 1).tolist()
        for index, sites in enumerate(arrays["sites"].tolist()):
            fields = {name: numbers[name][index] for name in RECIPE_NUMBERS}
            fields |= {name: arrays[name][index] for name in RECIPE_ARRAYS}
            elements = arrays["elements"][site : (site := site + sites)]
            if fields["move_step"]:
                moves = arrays["moves"][move : (move := move + sites)]
            else:
                moves = np.zeros((sites, 3), int)
            kind = self.record["kinds"][arrays["kind"][index]]
            recipe = Recipe(kind, elements=elements, moves=moves, **fields)
            atoms = int(np.count_nonzero(elements != REMOVED))
            forces = arrays["forces"][atom : (atom := atom + atoms)]
            energy = ENERGY_STEP * float(arrays["energy"][index])
            yield (
                parents[index],
                Frame(recipe, energy, forces * force_steps[index], stresses[index]),
            )


def write_shard(
    path: Path, record: Mapping[str, Any], table: CrystalTable, families: Mapping[int, Family]
) -> None:
    """`families` is by the row of the table, unless their parents are invented."""
    frames = [frame for family in families.values() for frame in family.frames]
    recipes = [frame.recipe for frame in frames]
    kinds = sorted({recipe.kind for recipe in recipes})
    levels = [FINE_LEVELS if recipe.kind in FINE_KINDS else LEVELS for recipe in recipes]
    forces = [_round(f.forces, FORCE_STEP, n) for f, n in zip(frames, levels, strict=True)]
    stresses = [_round(f.stress, STRESS_STEP, n) for f, n in zip(frames, levels, strict=True)]
    parent_ids, arrays = _parents(table, families)
    arrays |= {
        name: [getattr(recipe, name) for recipe in recipes]
        for name in (*RECIPE_NUMBERS, *RECIPE_ARRAYS)
    }
    arrays |= {
        "kind": [kinds.index(recipe.kind) for recipe in recipes],
        "sites": [len(recipe.elements) for recipe in recipes],
        "elements": np.concatenate([recipe.elements for recipe in recipes]),
        "moves": np.vstack([np.zeros((0, 3)), *(one.moves for one in recipes if one.move_step)]),
        "energy": np.rint([frame.energy / ENERGY_STEP for frame in frames]),
        "force_power": [power for power, _ in forces],
        "forces": np.concatenate([steps for _, steps in forces]),
        "stress_power": [power for power, _ in stresses],
        "stress": [steps for _, steps in stresses],
    }
    stored = {name: _pack(np.asarray(values, np.int64)) for name, values in arrays.items()}
    text = json.dumps({**record, "format": newest(STEPS), "kinds": kinds, "parent_ids": parent_ids})
    stored["record"] = np.frombuffer(text.encode(), np.uint8)
    stored["sha256"] = np.frombuffer(_digest(stored), np.uint8)
    with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_LZMA) as archive:
        for name, values in stored.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, values)


def _parents(
    table: CrystalTable, families: Mapping[int, Family]
) -> tuple[list[str], dict[str, Any]]:
    if named := [family.invented for family in families.values() if family.invented]:
        crystals = [crystal for _, crystal in named]
        return [name for name, _ in named], {
            "parent_numbers": np.concatenate([one.numbers for one in crystals]),
            "parent_positions": np.rint(np.vstack([c.positions for c in crystals]) / INVENTED_STEP),
            "parent_cells": np.rint([one.cell / INVENTED_STEP for one in crystals]),
        }
    rows = np.array(list(families))
    return table.ids[rows].tolist(), {
        "parent_fingerprints": table.fingerprints(rows),
        "parent_geometries": [geometry_hash(table.crystal(row)) for row in rows],
    }


def _round(values: np.ndarray, step: float, levels: int) -> tuple[int, np.ndarray]:
    wanted = max(np.abs(values).mean() / (levels * step), 1e-9)
    power = min(max(int(np.floor(2 * np.log2(wanted))), LEAST_POWER), MOST_POWER)
    return power, np.rint(values / (step * 2 ** (power / 2)))


def _pack(values: np.ndarray) -> np.ndarray:
    """Byte planes, lowest first, of 0, 1, 2, 3... for 0, -1, 1, -2...: they compress best."""
    folded = ((values << 1) ^ (values >> 63)).astype(np.uint64)
    shifts = range(0, max(int(folded.max(initial=0)).bit_length(), 1), 8)
    return np.array([(folded >> np.uint64(shift)).astype(np.uint8) for shift in shifts])


def _unpack(planes: np.ndarray) -> np.ndarray:
    folded = np.zeros(planes.shape[1:], np.uint64)
    for plane in planes[::-1]:
        folded = (folded << np.uint64(8)) | plane
    return np.asarray((folded >> np.uint64(1)).astype(np.int64) ^ -(planes[0] & 1).astype(np.int64))


def _digest(stored: Mapping[str, np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for name, values in sorted(stored.items()):
        digest.update(f"{name}{values.shape}".encode() + values.tobytes())
    return digest.digest()
