"""The c axis of graphite and of MoS₂, with and without D3, beside experiment."""

import argparse

from ase.spacegroup import crystal

import eform
from eform.relax.batches import relax_all
from eform.relax.options import RelaxOptions

# Elements, sites in P6₃/mmc, and the measured a and c in Å at room temperature.
CRYSTALS = {
    "graphite": (["C", "C"], [(0, 0, 1 / 4), (1 / 3, 2 / 3, 1 / 4)], 2.464, 6.711),
    "MoS2": (["Mo", "S"], [(1 / 3, 2 / 3, 1 / 4), (1 / 3, 2 / 3, 0.621)], 3.160, 12.295),
}
STARTS = (0.95, 1.0, 1.1)  # times the measured c: a flat surface leaves each where it began
OPTIONS = RelaxOptions(fmax=0.001, steps=1000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    model = parser.parse_args().model
    for name, (elements, sites, a, c) in CRYSTALS.items():
        cells = [[a, a, c * factor, 90, 90, 120] for factor in STARTS]
        starts = [crystal(elements, sites, spacegroup=194, cellpar=cell) for cell in cells]
        for dispersion in (None, "d3"):
            ends = dict(relax_all(eform.load(model, dispersion=dispersion), starts, OPTIONS))
            found = [ends[index].atoms.cell.lengths()[2] for index in range(len(starts))]
            lengths = ", ".join(f"{length:.2f} Å ({length / c - 1:+.1%})" for length in found)
            print(f"{name}, {dispersion or 'PBE alone'}: c = {lengths}; measured {c} Å")


if __name__ == "__main__":
    main()
