"""A prediction as the `results` of an ASE calculator."""

from typing import Any

import numpy as np

from eform.potential.domain import cell_volume
from eform.potential.members import Prediction
from eform.structure.record import Crystal

ERROR_BARS = ("std", "energy_std")
VOIGT = np.array([0, 4, 8, 5, 2, 1])


class Results(dict[str, Any]):
    """ASE's properties, and by name also `std` (eV/atom) and `energy_std` (eV).

    Those two are not listed among the keys: ASE refuses names that it does not know, in
    `get_properties` and in `SinglePointCalculator(atoms, **results)`.
    """

    prediction: Prediction

    def __missing__(self, name: str) -> float:
        if name not in self:
            raise KeyError(name)
        return self.prediction.std * (1 if name == "std" else len(self["energies"]))

    def __contains__(self, name: object) -> bool:
        return super().__contains__("energies" if name in ERROR_BARS else name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


def ase_results(prediction: Prediction, crystal: Crystal) -> Results:
    """A crystal without a whole cell has no stress."""
    energy = float(prediction.energies.sum())
    results = Results(
        energy=energy, free_energy=energy, energies=prediction.energies, forces=prediction.forces
    )
    if prediction.virial is not None and (volume := cell_volume(crystal.cell)):
        results["stress"] = prediction.virial.take(VOIGT) / volume
    results.prediction = prediction
    return results
