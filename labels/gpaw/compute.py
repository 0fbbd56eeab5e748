"""Labels small cells with PBE in GPAW, and appends them to a file. Run it again to resume.

python -m labels.gpaw.compute [--output FILE] [--elements Cu Ni] [--minutes 60]
"""

import argparse
import io
import time
from pathlib import Path

import ase.io
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from gpaw import GPAW, PW, KohnShamConvergenceError

from labels.gpaw.cells import ELEMENTS, plan

CUTOFF = 520  # eV, the same in all of an element's cells, so that it has one energy zero
# At 520 eV a noble gas's pressure is off by up to 0.3 GPa, which is a third of its bulk modulus.
NOBLE_CUTOFFS = {"He": 1400, "Ne": 1400, "Ar": 1100, "Kr": 900, "Xe": 900}
SETUPS = {"Cr": "14"}  # with 3s and 3p in the valence, as its neighbours have


def label(atoms: Atoms) -> Atoms:
    """A copy with PBE's results. A cell without `kpts` in its info is a molecule in a box."""
    is_crystal = "kpts" in atoms.info
    has_spin = bool(atoms.get_initial_magnetic_moments().any())
    if is_crystal:
        sampling = {
            "kpts": {"size": tuple(map(int, atoms.info["kpts"])), "gamma": True},
            "occupations": {"name": "marzari-vanderbilt", "width": 0.2},
        }
    else:
        sampling = {"occupations": {"name": "fermi-dirac", "width": 0.01, "fixmagmom": has_spin}}
    calculator = GPAW(
        mode=PW(max(NOBLE_CUTOFFS.get(symbol, CUTOFF) for symbol in atoms.symbols)),
        xc="PBE",
        setups=SETUPS,
        eigensolver={"name": "davidson"},
        convergence={
            "energy": 1e-4,
            "density": 2e-5 if atoms[0].symbol in NOBLE_CUTOFFS else 1e-4,
            "eigenstates": 1e-6,
            "maximum iterations": 80,
        },
        txt=None,
        **sampling,
    )
    work = atoms.copy()
    work.calc = calculator
    results = {
        "energy": work.get_potential_energy(force_consistent=True),
        "forces": work.get_forces(),
        "stress": work.get_stress() if is_crystal else None,
    }
    frame = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=is_crystal, info=atoms.info)
    if has_spin:
        results["magmom"] = round(work.get_magnetic_moment(), 3)
    frame.calc = SinglePointCalculator(frame, **results)
    return frame


def append(path: Path, text: str) -> None:
    with path.open("a") as file:
        file.write(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("frames.extxyz"))
    parser.add_argument("--elements", nargs="+", choices=ELEMENTS, default=ELEMENTS, metavar="X")
    parser.add_argument("--match", default="", help="only cells with this in their name")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="of CPU time at most")
    options = parser.parse_args()
    output, failures = options.output, options.output.with_suffix(".failed")
    done = {a.info["id"]: a for a in ase.io.iread(output)} if output.exists() else {}
    failed = set(failures.read_text().splitlines()) if failures.exists() else set()

    for name, build in plan(options.elements):
        if time.process_time() > 60 * options.minutes:
            break
        if name in done or name in failed or options.match not in name:
            continue
        if (atoms := build(done)) is None:
            continue
        atoms.info["id"], started = name, time.process_time()
        try:
            done[name] = label(atoms)
        except KohnShamConvergenceError:
            failed.add(name)
            append(failures, f"{name}\n")
        else:
            text = io.StringIO()  # one write, so that an interruption leaves no half frame
            ase.io.write(text, done[name], format="extxyz")
            append(output, text.getvalue())
        outcome = "done" if name in done else "did not converge"
        print(f"{name}: {outcome} in {time.process_time() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
