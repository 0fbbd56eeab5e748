"""The cells to label, by kind and for every element, with the most useful first.

Each lattice finds its own volume: a cell is built from the pressures of those before it. A name
may come twice in the plan, and is computed once.
"""

import zlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import combinations, combinations_with_replacement

import numpy as np
from ase import Atoms
from ase.build import bulk, molecule
from ase.collections import dcdft, g2
from ase.data import atomic_numbers, chemical_symbols, covalent_radii

# GPAW has H to Bi, but for Tc. Its Ce to Yb have f electrons in the valence, which the Materials
# Project mostly freezes, so that their energies would describe other atoms than the other labels'.
ELEMENTS = [chemical_symbols[z] for z in range(1, 84) if z != 43 and not 58 <= z <= 70]
COVALENT = ("H", "B", "C", "N", "O", "F", "Si", "P", "S", "Cl", "Ge", "As", "Se", "Br", "Te", "I")
NOBLE = ("He", "Ne", "Ar", "Kr", "Xe")
NETWORKS = ("B", "C", "Si", "P", "Ge", "As")  # they form sheets and open frameworks
TETRAHEDRAL = ("C", "Si", "Ge")
MOMENTS = {"Cr": 2.0, "Mn": 3.0, "Fe": 2.8, "Co": 1.8, "Ni": 0.7}  # parallel, to start from
K_LENGTH = 56.0  # Å: k-points along an edge of the fcc cell, times its length
K_LENGTH_NOBLE = 15.0  # they have no Fermi surface
# The same in-plane points and the same number to a layer in fcc and hcp, so that errors cancel.
K_SHARES = {
    "fcc": (1, 1, 1),
    "hcp": (1, 1, 0.5),
    "bcc": (0.9,) * 3,
    "sc": (0.7,) * 3,
    "diamond": (0.45,) * 3,
}
OPENNESS = {"sc": 1.12, "diamond": 1.4}  # volume over that of close packing
STEP = 1.12  # in volume, while the minimum is not yet bracketed
SOFT_VOLUME = 40.0  # Å³ an atom; in larger metals, the teachers' cutoff holds few neighbours
K_LENGTH_SUPERCELL = 21.0
MOLECULE_VACUUM = 3.5  # Å on each side

Done = dict[str, Atoms]
Plan = Iterator[tuple[str, Callable[[Done], Atoms | None]]]


def plan(elements: list[str]) -> Plan:
    """Names, each with a function from the finished frames to its cell, or to None if needless."""
    networks = [symbol for symbol in elements if symbol in NETWORKS]
    packed = [symbol for symbol in elements if symbol not in COVALENT + NOBLE]
    noble = [symbol for symbol in elements if symbol in NOBLE]
    tetrahedral = [symbol for symbol in elements if symbol in TETRAHEDRAL]
    soft = [symbol for symbol in packed if first_volume(symbol, "fcc") > SOFT_VOLUME]
    packed.sort(key=lambda symbol: -first_volume(symbol, "fcc"))  # large cells need few k-points
    yield from crystals(noble, ["fcc"], [f"volume {v}" for v in (1, 0.6, 0.35, 0.2, 1.5)])
    yield from crystals(noble, ["bcc"], ["volume 0.8", "volume 0.45"])
    yield from crystals(noble, ["sc"], ["volume 0.6"])
    yield from crystals(
        networks, ["diamond"], ["search 1", "search 2", "shift 0.03", "shift -0.03"]
    )
    yield from crystals(tetrahedral, ["diamond"], ["search 1", "search 2", "search 3"])
    yield from crystals(tetrahedral, ["diamond"], [f"shift {s}" for s in (0.012, -0.012, 0.06)])
    yield from supercells(tetrahedral, [("cube", 0.01), ("cube", 0.025)])
    yield from supercells(tetrahedral, [("vacancy", share) for share in (0.0, 0.08, 0.17)])
    yield from crystals(soft, ["bcc"], ["search 1", *(f"volume {v}" for v in (0.85, 1.2, 0.6))])
    yield from crystals(soft, ["fcc"], ["search 1", "volume 1.6", "volume 0.75", "volume 1.2"])
    yield from crystals(packed, ["fcc", "hcp", "bcc"], ["search 1"])
    yield from layers(elements, [2.2, 2.0, 2.5])
    yield from dimers([(symbol, symbol) for symbol in noble], [0.6])
    yield from molecules(elements, range(2, 4), [0.0])
    yield from crystals(noble, ["fcc", "hcp"], ["rattle 0.3", "volume 0.5", "volume 0.75"])
    yield from mixtures(noble, [0.6, 0.35])
    yield from dimers(list(combinations_with_replacement(noble, 2)), [0.7, 0.5, 0.9])
    yield from crystals(packed, ["fcc", "bcc"], ["search 2"])
    yield from crystals(packed, ["fcc"], ["volume 1.3", "volume 0.8"])
    yield from crystals(packed, ["hcp"], ["stretch -0.04"])
    yield from molecules(elements, range(2, 4), [0.05])
    for kind in ("search 1", "search 2", "search 3", "volume 0.85", "volume 1.2"):
        yield from crystals(elements, list(K_SHARES), [kind])
    yield from layers(elements, [1.8, 2.8])
    yield from molecules(elements, range(4, 7), [0.0, 0.05])
    for kind in (
        "stretch 0.06",
        "volume 0.7",
        "volume 1.5",
        "stretch -0.1",
        "rattle 0.04",
        "rattle 0.1",
    ):
        yield from crystals(elements, list(K_SHARES), [kind])


def crystals(elements: list[str], lattices: list[str], kinds: list[str]) -> Plan:
    for symbol in elements:
        for lattice in lattices:
            for kind in kinds:
                yield f"{symbol} {lattice} {kind}", partial(crystal, symbol, lattice, kind)


def crystal(symbol: str, lattice: str, kind: str, done: Done) -> Atoms | None:
    change, amount = kind.split()[0], float(kind.split()[1])
    plain = (f"{symbol} {lattice} search", f"{symbol} {lattice} volume")
    curve = [atoms for name, atoms in done.items() if name.startswith(plain)]
    # A noble gas's minimum is too shallow to find from its pressure.
    is_noble = symbol in NOBLE
    volume = zero_pressure(curve) if curve and not is_noble else first_volume(symbol, lattice)
    if is_noble and change not in ("search", "volume"):
        volume *= 0.6  # where it has forces to speak of
    if change == "volume":
        volume *= amount
    if change == "search" and any(abs(a.get_volume() / len(a) / volume - 1) < 0.01 for a in curve):
        return None

    atoms = bulk(symbol, lattice, a=1.0, covera=np.sqrt(8 / 3) if lattice == "hcp" else None)
    deform(atoms, np.eye(3) * np.cbrt(volume * len(atoms) / atoms.get_volume()))
    edge = np.cbrt(np.sqrt(2) * first_volume(symbol, "fcc"))
    if is_noble:
        mesh = insulator_mesh(atoms)
    else:  # one mesh for all of a lattice's volumes, so that its energy is smooth
        mesh = np.ceil(2 * np.ceil(K_LENGTH / edge / 2) * np.array(K_SHARES[lattice])).astype(int)
    if change == "stretch":
        deform(atoms, np.diag((1 + amount) ** np.array([-0.5, -0.5, 1])))
    elif change == "shift":  # along a bond: the optical mode, with most of the symmetry kept
        atoms.positions[1] += amount * atoms.positions[1]
    elif change == "rattle":
        rng = generator(f"{symbol} {lattice} {kind}")
        if len(atoms) == 1:
            atoms, mesh = atoms.repeat((2, 1, 1)), -(-mesh // (2, 1, 1))
        deform(atoms, rng.normal(np.eye(3), amount / 3))
        atoms.rattle(amount * edge / 2.5, rng=rng)
    atoms.set_initial_magnetic_moments([MOMENTS.get(symbol, 0.0)] * len(atoms))
    atoms.info = {"group": symbol, "kpts": mesh}
    return atoms


def supercells(elements: list[str], kinds: list[tuple[str, float]]) -> Plan:
    for symbol in elements:
        for kind, amount in kinds:
            yield f"{symbol} {kind} {amount}", partial(supercell, symbol, kind, amount)


def supercell(symbol: str, kind: str, amount: float, done: Done) -> Atoms:
    """The diamond lattice: a rattled cube, or 16 sites whose vacancy draws its neighbours in.

    `amount` is a share of the bond length.
    """
    curve = [atoms for name, atoms in done.items() if name.startswith(f"{symbol} diamond search")]
    edge = np.cbrt(8 * (zero_pressure(curve) if curve else first_volume(symbol, "diamond")))
    bond = np.sqrt(3) / 4 * edge
    if kind == "cube":
        atoms = bulk(symbol, "diamond", a=edge, cubic=True)
        atoms.rattle(amount * bond, rng=generator(f"{symbol} {amount}"))
    else:
        atoms = bulk(symbol, "diamond", a=edge).repeat(2)
        outward = atoms.get_distances(0, range(len(atoms)), mic=True, vector=True)
        is_near = np.linalg.norm(outward, axis=1) < 1.1 * bond
        atoms.positions[is_near] -= amount * outward[is_near]
        del atoms[0]
    mesh = np.round(K_LENGTH_SUPERCELL * atoms.cell.reciprocal().lengths()).astype(int)
    atoms.info = {"group": symbol, "kpts": np.minimum(mesh, 4)}
    return atoms


@cache
def first_volume(symbol: str, lattice: str) -> float:
    """Where the search starts, in Å³ an atom."""
    if symbol in COVALENT:
        bond = max(2.04 * covalent_radii[atomic_numbers[symbol]], 1.5)
        diamond = (4 * bond / np.sqrt(3)) ** 3 / 8
        if lattice == "diamond":
            return diamond
        close_packed = max(diamond / OPENNESS["diamond"], 7.0)
    else:
        known = dcdft[symbol] if dcdft.has(symbol) else bulk(symbol)
        close_packed = known.get_volume() / len(known)
    return close_packed * OPENNESS.get(lattice, 1.0)


def zero_pressure(curve: list[Atoms]) -> float:
    """The volume per atom at which the pressure first crosses zero, or a step towards it."""
    points = sorted((np.log(a.get_volume() / len(a)), a.get_stress()[:3].mean()) for a in curve)
    logs, tensions = np.array(points).T
    if tensions[0] > 0 or tensions.max() <= 0:
        end, inner = (0, 1) if tensions[0] > 0 else (-1, -2)
        step = np.log(STEP)
        if len(logs) > 1 and abs(tensions[end]) < abs(tensions[inner]):
            secant = tensions[end] * (logs[end] - logs[inner]) / (tensions[end] - tensions[inner])
            step = min(step, abs(secant))
        return np.exp(logs[end] + (-step if end == 0 else step))
    above = np.argmax(tensions > 0)
    return np.exp(np.interp(0, tensions[above - 1 : above + 1], logs[above - 1 : above + 1]))


def layers(elements: list[str], spacings: list[float]) -> Plan:
    """Honeycomb sheets, stacked as in graphite, at these multiples of the bond length."""
    for spacing in spacings:
        for symbol in (symbol for symbol in elements if symbol in NETWORKS):
            yield f"{symbol} layers {spacing}", partial(honeycomb, symbol, spacing)


def honeycomb(symbol: str, spacing: float, done: Done) -> Atoms:
    bond = 1.88 * covalent_radii[atomic_numbers[symbol]]
    a, c = np.sqrt(3) * bond, 2 * spacing * bond
    sites = [(0, 0, 0), (1 / 3, 2 / 3, 0), (0, 0, 0.5), (2 / 3, 1 / 3, 0.5)]
    atoms = Atoms([symbol] * 4, scaled_positions=sites, cell=[a, a, c, 90, 90, 120], pbc=True)
    atoms.info = {"group": symbol, "kpts": np.array([round(0.65 * K_LENGTH / a)] * 2 + [4])}
    return atoms


def molecules(elements: list[str], sizes: range, rattles: list[float]) -> Plan:
    """The G2 set's molecules and radicals with so many atoms."""
    for rattle in rattles:
        for name in sorted(g2.names, key=lambda name: len(g2[name])):
            if len(g2[name]) in sizes and set(g2[name].symbols) <= set(elements):
                yield f"{name} molecule {rattle}", partial(boxed, name, rattle)


def boxed(name: str, rattle: float, done: Done) -> Atoms:
    atoms = molecule(name, pbc=True)
    atoms.rattle(rattle, rng=generator(name))
    atoms.center(MOLECULE_VACUUM)
    atoms.info = {"group": name}
    return atoms


def dimers(pairs: list[tuple[str, str]], shares: list[float]) -> Plan:
    """Pairs of noble-gas atoms, at these shares of their distance in the crystals."""
    for share in shares:
        for pair in pairs:
            yield f"{'-'.join(pair)} dimer {share}", partial(dimer, pair, share)


def dimer(pair: tuple[str, str], share: float, done: Done) -> Atoms:
    length = share * np.mean([np.cbrt(np.sqrt(2) * first_volume(symbol, "fcc")) for symbol in pair])
    atoms = Atoms(pair, [(0, 0, 0), (0, 0, length)], pbc=True, info={"group": "-".join(pair)})
    atoms.center(MOLECULE_VACUUM)
    return atoms


def mixtures(elements: list[str], shares: list[float]) -> Plan:
    """Pairs of noble gases in a rattled CsCl lattice, at these shares of their volume."""
    for share in shares:
        for pair in combinations(elements, 2):
            yield f"{'-'.join(pair)} mixture {share}", partial(mixture, pair, share)


def mixture(pair: tuple[str, str], share: float, done: Done) -> Atoms:
    edge = np.cbrt(share * sum(first_volume(symbol, "bcc") for symbol in pair))
    atoms = bulk("".join(pair), "cesiumchloride", a=edge)
    atoms.rattle(0.05 * edge, rng=generator(f"{pair} {share}"))
    atoms.info = {"group": "-".join(pair), "kpts": insulator_mesh(atoms)}
    return atoms


def insulator_mesh(atoms: Atoms) -> np.ndarray:
    return np.ceil(K_LENGTH_NOBLE * atoms.cell.reciprocal().lengths()).astype(int)


def deform(atoms: Atoms, matrix: np.ndarray) -> None:
    atoms.set_cell(atoms.cell @ matrix, scale_atoms=True)


def generator(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))
