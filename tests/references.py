"""What the tests of a hull's references share."""

from ase import Atoms
from ase.build import bulk
from pymatgen.analysis.compatibility import (
    ComputedStructureEntry,
)
from pymatgen.io.ase import AseAtomsAdaptor
from support import salt

from eform.data import sources
from eform.data.settings import DataSettings
from eform.potential.model import Model
from eform.potential.target import Target
from eform.structure.record import as_crystal
from eform.thermo.hull import Hull

SALT = as_crystal(salt())
SYSTEMS = [(11, 17), (8, 26)]


def crystal(formula):
    return as_crystal(Atoms(formula, cell=[9] * 3, pbc=True))


def level(reference, formula="NaCl"):
    """The hull's energy at a formula."""
    return -Hull(reference).stability(crystal(formula), 0.0).distance


def model_of(scale, learnt=None, **provenance):
    if learnt:
        data = sources.open_data(DataSettings("file", str(learnt), "e_form"))
        provenance["data"] = data.provenance
    return Model(None, None, [], provenance, target=Target(scale=scale))


def raw_entries():
    def entry(name, atoms, energy, run_type="GGA", **hubbards):
        structure = AseAtomsAdaptor.get_structure(atoms)
        parameters = {"run_type": run_type, "hubbards": hubbards}
        return ComputedStructureEntry(
            structure, energy * len(atoms), parameters=parameters, entry_id=name
        )

    return [
        entry("mp-1", bulk("Na"), -1.4),
        entry("mp-2", bulk("Cl", "sc", 3), -1.9),
        entry("mp-3", bulk("NaCl", "rocksalt", 5.64), -3.4),
        entry("mp-4", bulk("Fe"), -8.4),
        entry("mp-5", bulk("O", "sc", 3), -4.9),
        entry("mp-6", bulk("FeO", "rocksalt", 4.3), -6.6, "GGA+U", Fe=5.3),
    ]
