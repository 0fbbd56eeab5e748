"""Write `eform/potential/reference_data.json` from matcalc, pymatgen and dftd3."""

import math
import warnings
from importlib.metadata import version
from pathlib import Path

from ase.build import bulk
from ase.data import chemical_symbols
from ase.units import Hartree
from monty.serialization import loadfn
from pymatgen.analysis.compatibility import MODULE_DIR
from pymatgen.core import Element

from eform.data.corpus import matcalc_corpus
from eform.potential.dispersion import d3
from eform.potential.reference_data import FILES
from eform.storage import write_json
from eform.structure.record import as_crystal

# matcalc lacks it. The energy is the Materials Project's with the Yb_2 pseudopotential, in eV.
YTTERBIUM = -1.5396, as_crystal(bulk("Yb"))


def ground_states() -> dict:
    lowest = {"Yb": YTTERBIUM}
    for one in sorted(matcalc_corpus().polymorphs, key=lambda one: -one.energy):
        lowest[chemical_symbols[one.crystal.numbers[0]]] = float(one.energy), one.crystal
    return {symbol: lowest[symbol] for symbol in chemical_symbols if symbol in lowest}


def main() -> None:
    old = loadfn(Path(MODULE_DIR) / "MPCompatibility.yaml")
    new = loadfn(Path(MODULE_DIR) / "MP2020Compatibility.yaml")["Corrections"]
    with warnings.catch_warnings(action="ignore"):
        pauling = {symbol: Element(symbol).X for symbol in chemical_symbols[1:]}
    states = ground_states()
    content = {
        "about": {
            "energies": "each element's lowest PBE energy in eV/atom: the Materials Project's "
            f"(CC BY 4.0), as matcalc {version('matcalc')} ships them; Yb is with Yb_2",
            "d3": f"the dispersion energy of those crystals in eV/atom, dftd3 {version('dftd3')}",
            "others": "Pauling's electronegativities, and the Materials Project's corrections in "
            f"eV for each atom, from pymatgen {version('pymatgen')} (MIT)",
        },
        "energies": {symbol: energy for symbol, (energy, _) in states.items()},
        "d3": {
            symbol: round(Hartree * float(d3(crystal)["energy"]) / len(crystal), 5)
            for symbol, (_, crystal) in states.items()
        },
        "electronegativity": {symbol: x for symbol, x in pauling.items() if not math.isnan(x)},
        "mp2019": {
            "hubbard": old["Advanced"]["UCorrections"]["O"],
            "anions": {**old["OxideCorrections"], "S": old["SulfideCorrections"]["sulfide"]},
        },
        "mp2020": {
            "hubbard": new["GGAUMixingCorrections"]["O"],
            "anions": new["CompositionCorrections"],
        },
    }
    write_json(FILES[0], content)


if __name__ == "__main__":
    main()
