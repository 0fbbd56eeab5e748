"""variant.py's `distilled`: each batch is learnt twice, once with like elements put into it.

The mean of the runs in $TEACHERS, folders with commas between them, labels that copy. They must be
of the same fold, and have the same `graph` settings.
"""

import os

import numpy as np
import torch
from ase.data import covalent_radii

from eform.network.eform import energy_per_atom
from eform.network.graph import CrystalGraph
from eform.network.native_pass import NativePasses
from eform.potential.file import load_model
from eform.training.batches.stream import Batch
from eform.training.eform_network.priors import element_properties
from eform.training.module import TrainingModule

CHANGED, LIKE = 0.4, 5  # the share of a crystal's elements that change, each to one of so many
WEIGHT = 0.5
RADII = torch.tensor(covalent_radii).float()


def distil() -> None:
    models = [load_model(folder) for folder in os.environ["TEACHERS"].split(",")]
    networks = [one.requires_grad_(False) for model in models for one in model.networks]
    teachers = [NativePasses(network, bf16=True) for network in networks]
    known, forward = np.array(models[0].elements), TrainingModule.forward
    properties = element_properties()
    gaps = np.linalg.norm(properties[:, None] - properties[known], axis=2)
    like = torch.tensor(known[gaps.argsort(axis=1)[:, 1 : LIKE + 1]])

    def taught(module: TrainingModule, batch: Batch) -> object:
        loss, errors = forward(module, batch)
        graph = substituted(batch["energies"], like)
        atomic = torch.stack([teacher.energies(graph) for teacher in teachers]).mean(dim=0)
        graph.label = energy_per_atom(atomic, graph)
        return loss + WEIGHT * forward(module, {"energies": graph})[0], errors

    TrainingModule.forward = taught


def substituted(graph: CrystalGraph, like: torch.Tensor) -> CrystalGraph:
    """Scaled for the sizes of the new atoms."""
    copy, shape, place = graph.clone(), (len(graph.nodes), len(like)), (graph.batch, graph.numbers)
    others = like[graph.numbers, torch.randint(LIKE, shape)[place]]
    copy.numbers = torch.where(torch.rand(shape)[place] < CHANGED, others, graph.numbers)
    new, old = (energy_per_atom(RADII[one.numbers], graph) for one in (copy, graph))
    growth = (new / old).nan_to_num(1.0)[graph.batch]
    copy.vector, copy.radius = graph.vector * growth[:, None, None], graph.radius * growth
    return copy
