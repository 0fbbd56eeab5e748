import numpy as np
import torch
from ase import Atoms
from ase.build import bulk
from support import random_crystal, random_model

from eform.network.device_graph import graph_from_pairs
from eform.network.forces import energy_forces_virial
from eform.network.graph import build_graph
from eform.structure.record import as_crystal


def test_a_graph_from_shuffled_pairs_gives_the_same_results():
    model, lone = random_model(), Atoms("H", cell=[30] * 3, pbc=True)
    crystals = [as_crystal(one) for one in (*map(random_crystal, range(4)), bulk("Cu"), lone)]
    graph = build_graph(crystals, model.graph, dtype=torch.float64)
    order = torch.randperm(len(graph.pair_sender))
    pairs = (one[order] for one in (graph.pair_receiver, graph.pair_sender, graph.pair_vector))
    again = graph_from_pairs(graph.numbers, graph.batch, *pairs, model.graph)
    ours, theirs = (energy_forces_virial(model.network.double(), one) for one in (again, graph))
    for found, expected in zip(ours, theirs, strict=True):
        assert expected.any()
        np.testing.assert_allclose(found, expected, atol=1e-8)
