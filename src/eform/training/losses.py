"""Mean absolute errors over a padded batch."""

from torch import Tensor

from eform.crystal.graph import CrystalGraph
from eform.model.forces import Response
from eform.model.network import energy_per_atom


def energy_error(atomic: Tensor, graph: CrystalGraph) -> Tensor:
    """In eV/atom. Padding has zero energy and a zero label."""
    error: Tensor = (energy_per_atom(atomic, graph) - graph.label).abs().sum()
    return error / graph.nodes.count_nonzero()


def spring_errors(response: Response, graph: CrystalGraph) -> dict[str, Tensor]:
    """Energy and virial in eV/atom, and force in eV/Å, as lengths, which no rotation changes."""
    virial = response.virial / graph.nodes.clamp(min=1)[:, None, None]
    virial_error = (virial - graph.virial).flatten(1).norm(dim=1).sum() / 3
    force_error = (response.forces - graph.forces).norm(dim=1).sum() / 3**0.5
    return {
        "energy": energy_error(response.energies, graph),
        "force": force_error / graph.nodes.sum(),
        "virial": virial_error / graph.nodes.count_nonzero(),
    }
