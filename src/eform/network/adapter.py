"""Any torch module that takes a torch-geometric batch, in the place of eform's network.

The module has a `cutoff` in Å, and may have `max_neighbors`. It gives each atom a number.
"""

import inspect
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Batch

from eform.errors import InputError, one_line, require
from eform.network.forces import EnergyForcesVirial, from_pairs
from eform.network.graph import CrystalGraph, edge_arrays, find_edges
from eform.structure.neighbors import Cutoff
from eform.structure.record import MAX_ATOMIC_NUMBER, Crystal

MAX_CUTOFF = 20.0  # Å
# A cell for which a stored network must give what it gave after training.
REFERENCE_SITES = np.array([[0.0, 0.0, 0.0], [1.3, 1.4, 1.6]])
REFERENCE_CELL = np.array([[3.1, 0.2, 0.0], [0.1, 3.3, 0.3], [0.4, 0.0, 3.6]])


class Adapter(nn.Module):
    """`kind` names the class `maker`, and `settings` are its arguments.

    `offsets` are added to its numbers, by element. `witness` holds an atomic number, and what the
    trained module gave for a cell of that element.
    """

    def __init__(self, kind: str, maker: Any, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.kind, self.maker, self.settings = kind, maker, dict(settings)
        with self._naming_errors("cannot be built"):
            self.module = maker(**settings)
        require(isinstance(self.module, nn.Module), f"{kind} must be a torch.nn.Module")
        cutoff, most = (getattr(self.module, name, None) for name in ("cutoff", "max_neighbors"))
        if not (isinstance(cutoff, Real) and 0 < float(cutoff) <= MAX_CUTOFF):
            raise InputError(
                f"{kind} needs a `cutoff`: a number of Å up to {MAX_CUTOFF:g}, not {cutoff!r}"
            )
        require(
            most is None or (isinstance(most, Integral) and int(most) > 0),
            f"the max_neighbors of {kind} must be a positive integer or None, not {most!r}",
        )
        self.graph = Cutoff(int(most or 0), 0.0, float(cutoff))
        self.offsets = nn.Buffer(torch.zeros(MAX_ATOMIC_NUMBER + 1))
        self.witness = nn.Buffer(torch.zeros(3))

    def forward(self, graph: CrystalGraph, vector: Tensor | None = None) -> Tensor:
        """Each atom's number, [N]. `vector` stands for the graph's own edge vectors."""
        batch = Batch(  # of copies, as a module may change them in place
            z=graph.numbers.clone(),
            edge_index=torch.stack([graph.pair_sender, graph.pair_receiver]),
            edge_vector=(graph.pair_vector if vector is None else vector).clone(),
            batch=graph.batch.clone(),
            ptr=nn.functional.pad(graph.nodes.cumsum(0), (1, 0)),
            num_nodes=len(graph.numbers),
        )
        with self._naming_errors("failed"):
            values = self.module(batch)
        shape = list(values.shape) if isinstance(values, Tensor) else type(values).__name__
        require(
            shape == [len(graph.numbers)],
            f"{self.kind} must return one number for each atom, a tensor of shape "
            f"[{len(graph.numbers)}] for this batch of {len(graph.nodes)} crystals, not {shape}",
        )
        return values.to(self.offsets.dtype) + self.offsets[graph.numbers]

    def with_forces(self, graph: CrystalGraph, create_graph: bool = False) -> EnergyForcesVirial:
        with torch.enable_grad():
            vector = graph.pair_vector.detach().requires_grad_()
            energies = self(graph, vector)
            # With frozen weights and unused vectors, autograd would have nothing to start from.
            total = energies.sum() + 0 * torch.zeros((), requires_grad=True)
            (by_pair,) = torch.autograd.grad(
                total, vector, create_graph=create_graph, allow_unused=True
            )
        if by_pair is None:
            self._require_blind(graph)
            by_pair = torch.zeros_like(vector)
        energies = energies if create_graph else energies.detach()
        return EnergyForcesVirial(energies, *from_pairs(graph, by_pair))

    @torch.no_grad()
    def _require_blind(self, graph: CrystalGraph) -> None:
        """Forces of zero are right only for a module that ignores the geometry."""
        learning = self.training
        given, shrunk = (self.eval()(graph, one * graph.pair_vector) for one in (1.0, 0.8))
        self.train(learning)
        require(
            torch.allclose(given, shrunk),
            f"{self.kind} gives no forces: its energy depends on edge_vector, but no gradient "
            "leads back to that, as after detach(), NumPy or rounding",
        )

    def graph_of(self, crystals: Sequence[Crystal]) -> CrystalGraph:
        arrays = edge_arrays([find_edges(crystal, self.graph) for crystal in crystals])
        return CrystalGraph.from_arrays(arrays, self.offsets.dtype).to(self.offsets.device)

    def check(self, crystals: Sequence[Crystal]) -> None:
        """Refuse an untrained module that breaks the contract on these crystals."""
        self.eval()
        together, alone = self(self.graph_of(crystals)), self(self.graph_of(crystals[-1:]))
        require(bool(together.isfinite().all()), f"{self.kind} returns NaN or infinity")
        require(
            torch.allclose(together[-len(alone) :], alone, 1e-2, 1e-2 * alone.abs().max().item()),
            f"{self.kind} gives a crystal other values in a batch than alone: pool by graph.batch, "
            "and draw random numbers only if self.training",
        )
        require(together.requires_grad, f"what {self.kind} returns depends on no parameter")
        with self._naming_errors("cannot be differentiated"):
            together.sum().backward()
        require(
            all(one.grad is None or one.grad.isfinite().all() for one in self.parameters()),
            f"the gradients of {self.kind} are NaN or infinite",
        )
        self.zero_grad()
        with self._naming_errors("has a state that is not plain tensors, and cannot be saved"):
            for tensor in self.state_dict().values():
                tensor.cpu().numpy()
        with torch.random.fork_rng(devices=[]):
            rebuilt = Adapter(self.kind, self.maker, self.settings).eval()
        with self._naming_errors("cannot be rebuilt from its state_dict"):
            rebuilt.load_state_dict(self.state_dict())
        require(
            torch.allclose(rebuilt(self.graph_of(crystals[-1:])), alone, 1e-3, 1e-4),
            f"{self.kind} gives other values once it is saved and loaded: make each random tensor "
            "an nn.Parameter or an nn.Buffer",
        )

    def record_output(self, element: int) -> None:
        self.witness[0], self.witness[1:] = element, self._reference_output(element)

    def check_output(self) -> None:
        """Weights also fit a class whose `forward` or `cutoff` has changed."""
        element, then = int(self.witness[0]), self.witness[1:]
        require(
            not element or torch.allclose(self._reference_output(element), then, 2e-3, 2e-3),
            f"this class does not compute what {self.kind} did when it was trained: restore it "
            "from network.py in the run's folder, or train again",
        )

    @torch.no_grad()
    def _reference_output(self, element: int) -> Tensor:
        graph = self.graph_of([Crystal(np.full(2, element), REFERENCE_SITES, REFERENCE_CELL)])
        return self.eval()(graph) - self.offsets[element]

    @property
    def description(self) -> str:
        """The first paragraph of the class's own docstring."""
        return " ".join(inspect.cleandoc(self.maker.__doc__ or "").partition("\n\n")[0].split())

    @contextmanager
    def _naming_errors(self, what: str) -> Iterator[None]:
        """Name the line of the network's own file, in the place of a traceback."""
        try:
            yield
        except Exception as error:
            own = [
                f" at line {line} of {Path(frame.f_code.co_filename).name}"
                for frame, line in traceback.walk_tb(error.__traceback__)
                if frame.f_globals.get("__name__") == self.maker.__module__
            ]
            cause = f"{type(error).__name__}: {one_line(error)}"
            raise InputError(f"{self.kind} {what}{''.join(own[-1:])}: {cause}") from error
