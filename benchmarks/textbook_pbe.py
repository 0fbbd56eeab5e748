"""Computes the cheap textbook cases with PBE in GPAW. Run it again to resume.

Needs only GPAW (see labels/gpaw/README.md). From the repository's root:

    PYTHONPATH=. python benchmarks/textbook_pbe.py
"""

import json

from ase import Atoms
from ase.calculators.calculator import Calculator
from textbook import CASES, COMPUTED, computed_references

from labels.gpaw.cells import MOLECULE_VACUUM
from labels.gpaw.compute import label


class PBE(Calculator):
    implemented_properties = ("energy", "forces", "stress")

    def calculate(self, atoms: Atoms, properties: list[str], system_changes: list[str]) -> None:
        super().calculate(atoms, properties, system_changes)
        atoms = atoms.copy()
        if "kpts" not in atoms.info:
            atoms.center(MOLECULE_VACUUM)
        self.results = label(atoms).calc.results


def main() -> None:
    values = computed_references()
    for name, case in CASES.items():
        if case.cheap_in_dft and name not in values:
            values[name] = round(float(case.measure(PBE())), 3)
            text = json.dumps(values, indent=1, ensure_ascii=False)
            COMPUTED.write_text(text + "\n", encoding="utf-8")
            print(name, values[name], flush=True)


if __name__ == "__main__":
    main()
