"""A LAMMPS step on hot MgO beside the engine's own call, on one and two ranks, and its traffic.

It ends with the efficiency that would follow on 1,000 ranks, on paper. Linux only.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ase.build import bulk
from ase.io import write
from common import run_eform

import eform
from eform.structure.record import as_crystal

LMP, MPIEXEC = (Path(sys.executable).with_name(name) for name in ("lmp", "mpiexec"))
SCRIPT = """\
plugin load ./eformplugin.so
units metal
read_data cell.data
pair_style eform {options}
pair_coeff * * universal.safetensors Mg O
neighbor {skin} bin
timestep 0.002
velocity all create 1000 1 loop geom
fix move all nve
compute traffic all pair eform
thermo_style custom step pe c_traffic[1]
run 1 post no
run {steps} pre no
print "BYTES $(c_traffic[1])"
"""
SKIN, SHORT_CUTOFF = 1.0, 5.0  # Å
# For each rank. The lower is 100 Gbit/s among 128 ranks, if all their traffic left the node.
BANDWIDTHS, LATENCY = (1e8, 1e9), 5e-6  # bytes/s, and s a message
MESSAGES = 6 * (8 + 2)  # six faces, for eight exchanges of features, the positions and the forces


def lammps(folder: Path, ranks: int, steps: int, options: str = "") -> tuple[float, float, float]:
    """A step's seconds, the first rank's share of them in CPU time, and all ranks' bytes."""
    (folder / "speed.in").write_text(SCRIPT.format(options=options, skin=SKIN, steps=steps))
    command = [MPIEXEC, "-n", str(ranks), LMP, "-in", "speed.in"]
    screen = subprocess.check_output(command, cwd=folder, text=True)
    seconds, percent, sent = (
        float(re.findall(pattern, screen)[-1])
        for pattern in (r"Loop time of (\S+)", r"(\S+)% CPU use", r"BYTES (\S+)")
    )
    return seconds / steps, percent / 100, sent


def engine_call(atoms, calls: int) -> tuple[float, float]:
    """The median seconds, and those of CPU time. The first call, which allocates, is left out."""
    predictor, crystals, times = eform.load("universal"), [as_crystal(atoms)], []
    for _ in range(calls + 1):
        wall, busy = time.perf_counter(), time.process_time()
        predictor.evaluate(crystals, forces=True)
        times.append((time.perf_counter() - wall, time.process_time() - busy))
    return tuple(np.median(times[1:], axis=0))


def ghosts(atoms: float, volume: float, cutoff: float) -> float:
    """Around a cube of `atoms`, with `volume` Å³ each."""
    return (np.cbrt(atoms * volume) + 2 * (cutoff + SKIN)) ** 3 / volume - atoms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs=3, default=[16, 16, 15], help="of eight atoms")
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    atoms = bulk("MgO", "rocksalt", 4.25, cubic=True).repeat(options.cells)
    atoms.rattle(0.05, seed=0)
    count, volume = len(atoms), atoms.get_volume() / len(atoms)
    call, busy = engine_call(atoms, max(options.steps // 4, 1))
    print(f"{count:,} atoms. The engine's call: {call:.3f} s, with {busy:.3f} s of CPU time\n")
    print(
        "| ranks | cutoff, Å | s a step | of CPU time | speed ÷ the call's | MB a rank and step |"
    )
    print("|---|---|---|---|---|---|")
    full = eform.load("universal").model.graph
    cutoffs, per_ghost = (full.max_radius + full.shell_width, SHORT_CUTOFF), 0.0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run_eform("lammps", "--output", name, "--model", "universal", stdout=subprocess.DEVNULL)
        write(folder / "cell.data", atoms, "lammps-data", specorder=["Mg", "O"], masses=True)
        for cutoff in cutoffs:
            for ranks in (1, 2):
                step, share, sent = lammps(folder, ranks, options.steps, f"cutoff {cutoff}")
                per_ghost = per_ghost or sent / ghosts(count, volume, cutoff)
                row = f"{step:.3f} | {step * share:.3f} | {call / step:.2f}"
                print(f"| {ranks} | {cutoff:g} | {row} | {sent / ranks / 1e6:.1f} |", flush=True)
    print(f"\nOn paper, with {per_ghost:.0f} bytes for each ghost and step:\n")
    print("| atoms a rank | cutoff, Å | MB a rank and step | efficiency at 0.1 GB/s | at 1 GB/s |")
    print("|---|---|---|---|---|")
    for own in (1_000, 10_000, 30_000):
        for cutoff in cutoffs:
            sent, work = per_ghost * ghosts(own, volume, cutoff), own * busy / count
            waits = sent / np.array(BANDWIDTHS) + MESSAGES * LATENCY
            row = " | ".join(f"{work / (work + wait):.0%}" for wait in waits)
            print(f"| {own:,} | {cutoff:g} | {sent / 1e6:.1f} | {row} |")


if __name__ == "__main__":
    main()
