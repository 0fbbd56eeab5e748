"""The native engine against the PyTorch network in float64."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.build import bulk, fcc111, molecule
from ase.md.verlet import VelocityVerlet
from engine_builds import LoadedEngine, builds_to_test, engine_build
from hypothesis import given
from hypothesis import strategies as st
from support import FIXTURES, SMALL, random_crystal, random_network, salt
from torch.nn.utils.parametrize import register_parametrization

import eform
from eform.data.packing import pad
from eform.native import library
from eform.native.inference import NativeEngine
from eform.network.eform import NetworkSettings, network_inputs
from eform.network.forces import energy_forces_virial
from eform.network.graph import CrystalGraph, build_graph
from eform.network.native_graph import atom_graph_arrays
from eform.network.native_pass import NativePasses
from eform.network.torch_engine import TorchEngine
from eform.potential.file import load_model
from eform.potential.named import NAMED
from eform.structure.neighbors import GraphSettings
from eform.structure.record import Crystal, as_crystal
from eform.training.optim.optimizer import NEWTON_SCHULZ, STEPS, orthogonalise
from eform.training.optim.orthogonalise import NativeOrthogonaliser

STORED = [path for model in NAMED.values() for path in (model.path, *model.earlier)]
STORED += sorted(FIXTURES.rglob("*.safetensors"))
GRAPH = GraphSettings(12)
NETWORKS = {
    "padded": SMALL,
    "local": NetworkSettings(3, 48, 32, 8, 4, cell_mean=False),
    "wide angles": NetworkSettings(1, 24, 80, 12, 8),
}


@pytest.fixture(scope="module", autouse=True, params=builds_to_test())
def build(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    with pytest.MonkeyPatch.context() as patch, engine_build(request.param, folder, patch):
        yield request.param


def native_engine(network, graph):
    weights = {name: one.numpy() for name, one in network.state_dict().items()}
    return NativeEngine(weights, vars(network.settings), graph)


def are_identical(one, other):
    names = ("energies", "features", "forces", "virial")
    return all(np.array_equal(getattr(one, name), getattr(other, name)) for name in names)


def rattled(atoms, size=0.05):
    atoms.rattle(size, seed=1)
    return atoms


def awkward_cells():
    sheared = rattled(bulk("NaCl", "rocksalt", 5.6))
    sheared.cell = np.array([[1, 0, 0], [17, 1, 0], [-9, 23, 1]]) @ sheared.cell
    sheared.positions[0] += 3 * sheared.cell[1]
    wire = Atoms("ClNa", [[0, 0, 0], [1.5, 1.9, 0.1]], cell=[[0, 0, 0], [3, 4, 0], [0, 0, 0]])
    wire.pbc = [False, True, False]
    cells = [
        bulk("Li", "bcc", 3.4),
        bulk("K", "bcc", 6.1),
        Atoms("Mg", cell=[100] * 3, pbc=True),
        sheared,
        rattled(fcc111("Mg", (1, 2, 3), a=4.5, vacuum=6)),
        wire,
        molecule("CH3Cl"),
        salt(),  # its twentieth neighbour lies within a tied shell
        bulk("Mg", "fcc", 4.5),
        bulk("MgO", "rocksalt", 2.6),  # within the repulsive core
    ]
    return [as_crystal(cell) for cell in cells]


def assert_agreement(network, graph, crystals):
    exact = TorchEngine(copy.deepcopy(network).double(), graph).evaluate(crystals, True)
    engine = native_engine(network, graph)
    found = zip(engine.evaluate(crystals, True), engine.evaluate(crystals), exact, strict=True)
    for crystal, (ours, energy_only, theirs) in zip(crystals, found, strict=True):
        # `rel` is for crushed cells, of over 20 eV/atom, where float32 itself is that coarse.
        assert ours.energies.mean() == pytest.approx(theirs.energies.mean(), abs=1e-5, rel=1e-6)
        assert ours.energies == pytest.approx(theirs.energies, abs=5e-5)
        assert ours.features == pytest.approx(theirs.features, abs=1e-4)
        assert ours.forces == pytest.approx(theirs.forces, abs=1e-4)
        volume = crystal.volume or 10 * len(crystal)
        assert ours.virial / volume == pytest.approx(theirs.virial / volume, abs=1e-5, rel=3e-6)
        assert np.array_equal(energy_only.energies, ours.energies)
    assert any(np.abs(one.virial).max() > 1e-3 for one in exact)


@pytest.mark.parametrize("settings", NETWORKS.values(), ids=NETWORKS)
def test_awkward_cells_agree(settings):
    assert_agreement(random_network(settings), GRAPH, awkward_cells())


@pytest.fixture(params=[*STORED, 0, 1], ids=lambda one: "/".join(Path(str(one)).parts[-4:]))
def path(request, oldest_models):
    """Each stored model. Those in the archive go by number, as they have no path until unpacked."""
    return oldest_models[request.param] if isinstance(request.param, int) else request.param


def test_every_stored_model_agrees(path):
    model = load_model(path)
    for network in model.networks:
        assert_agreement(network, model.graph, awkward_cells())


@given(st.integers(0, 2**31), st.integers(1, 40), st.lists(st.booleans(), min_size=3, max_size=3))
def test_random_cells_agree_with_any_open_axes(seed, neighbors, pbc):
    crystals = [as_crystal(random_crystal(seed))]
    crystals.append(replace(crystals[0], pbc=np.array(pbc)))
    assert_agreement(random_network(SMALL), GraphSettings(neighbors), crystals)


def test_a_cell_whose_tape_is_packed_repeats_the_small_one():
    engine, small = native_engine(random_network(NETWORKS["local"]), GRAPH), rattled(salt())
    torch.set_num_threads(2)
    large = small.repeat((8, 8, 8))
    one, many = engine.evaluate([as_crystal(small), as_crystal(large)], True)
    assert many.forces == pytest.approx(np.tile(one.forces, (512, 1)), abs=2e-5)
    assert many.virial / 512 == pytest.approx(one.virial, abs=1e-4)
    assert np.abs(one.forces).max() > 0.01


def test_neither_the_batch_nor_the_threads_change_a_bit():
    engine = native_engine(random_network(SMALL), GRAPH)
    crystals = [*map(as_crystal, map(random_crystal, range(30))), as_crystal(rattled(salt() * 3))]
    torch.set_num_threads(1)
    alone = [engine.evaluate([crystal], True)[0] for crystal in crystals]
    torch.set_num_threads(3)
    with ThreadPoolExecutor(2) as pool:
        for together in pool.map(lambda _: engine.evaluate(crystals, True), range(2)):
            for ours, theirs in zip(together, alone, strict=True):
                assert are_identical(ours, theirs)


def test_bad_cells_get_the_errors_of_pytorch_and_spoil_no_other():
    heap = 0.105 * np.indices((5, 5, 5)).reshape(3, -1).T
    good = as_crystal(salt())
    bad = [
        as_crystal(Atoms("NaCl", [[0, 0, 0], [3.99, 0, 0]], cell=[4] * 3, pbc=True)),
        as_crystal(Atoms("H125", heap, cell=[30] * 3, pbc=True)),
        as_crystal(Atoms("Si", cell=[0.11, 0.11, 1e5], pbc=True)),
        as_crystal(Atoms("Si", cell=[4, 4, 0], pbc=True)),
        replace(good, positions=good.positions * np.nan),
        replace(good, numbers=good.numbers * 20),
        Crystal(np.zeros(0, int), np.zeros((0, 3)), np.eye(3)),
    ]
    network = random_network(SMALL)
    engine = native_engine(network, GRAPH)
    *ours, last = engine.evaluate([*bad, good], True)
    theirs = TorchEngine(network, GRAPH).evaluate(bad, True)
    assert all(isinstance(error, eform.InputError) for error in ours)
    assert list(map(str, ours)) == list(map(str, theirs))
    assert are_identical(last, engine.evaluate([good], True)[0])
    # Unchecked, all but the thin cell are refused by the search itself.
    for crystal in bad[:2] + bad[3:]:
        with pytest.raises(eform.InputError):
            atom_graph_arrays([crystal], GRAPH, "native")


def test_an_engine_can_be_pickled():
    engine, crystals = native_engine(random_network(SMALL), GRAPH), [as_crystal(salt())]
    ours, theirs = (
        one.evaluate(crystals)[0] for one in (engine, pickle.loads(pickle.dumps(engine)))
    )
    assert np.array_equal(ours.energies, theirs.energies)


@pytest.mark.parametrize("with_forces", [False, True], ids=["energy", "forces"])
@pytest.mark.parametrize("settings", NETWORKS.values(), ids=NETWORKS)
def test_every_weight_gradient_agrees(settings, with_forces):
    crystals = [*awkward_cells(), *map(as_crystal, map(random_crystal, range(12)))]
    crystals.append(as_crystal(rattled(salt() * (2, 3, 3))))  # more than one chunk
    atoms, network = sum(map(len, crystals)), random_network(settings)
    exact, passes = copy.deepcopy(network).double(), NativePasses(network)
    arrays = pad(atom_graph_arrays(crystals, GRAPH, "native"), atoms + 5, len(crystals) + 2)
    graph = CrystalGraph.from_arrays(arrays, torch.float32)
    exact_graph = build_graph(crystals, GRAPH, dtype=torch.float64)
    mixes = torch.randn(atoms), torch.randn(atoms, 3), torch.randn(len(crystals), 3, 3)

    def gradients(network, outputs):
        loss = sum((out[: len(mix)] * mix).sum() for out, mix in zip(outputs, mixes, strict=False))
        return torch.autograd.grad(loss, list(network.parameters()))

    def native():
        return gradients(
            network, passes.with_forces([graph])[0] if with_forces else [passes.energies(graph)]
        )

    theirs = gradients(
        exact,
        energy_forces_virial(exact, exact_graph, create_graph=True)
        if with_forces
        else [exact(*network_inputs(exact_graph), len(crystals))],
    )
    for threads in (1, 3):
        torch.set_num_threads(threads)
        ours = native()
        for name, one, other in zip(dict(network.named_parameters()), ours, theirs, strict=True):
            assert (one - other).norm() < 1e-3 * other.norm(), name
        assert all(map(torch.equal, ours, native()))


@pytest.mark.parametrize("with_forces", [False, True], ids=["energy", "forces"])
@pytest.mark.parametrize(
    "settings",
    [NetworkSettings(2, 96, 32), NETWORKS["local"], NetworkSettings(1, 512, 256, 16, 8), SMALL],
    ids=["whole", "local", "wide", "padded"],
)
def test_bf16_differs_by_its_rounding_alone(settings, with_forces, build):
    if build != "best" and settings.width > 100:
        pytest.skip("too slow where the instructions are spelt out")
    engine = library.open_library()
    if not engine.eform_has_bf16() and build == "best" and engine.eform_instructions() == b"avx512":
        pytest.skip("the other builds test it on this processor")
    network, graph = random_network(settings), build_graph(awkward_cells(), GRAPH)

    def with_gradients(outputs):
        loss = sum(output.square().sum() for output in outputs)
        return [*outputs, *torch.autograd.grad(loss, list(network.parameters()))]

    exact, ours = (
        with_gradients(passes.with_forces([graph])[0] if with_forces else [passes.energies(graph)])
        for passes in (NativePasses(network), NativePasses(network, bf16=True))
    )
    with torch.autocast("cpu", torch.bfloat16):
        outputs = energy_forces_virial(network, graph, create_graph=True)[: 3 if with_forces else 1]
    errors, of_pytorch = (
        np.array([((a - b).norm() / b.norm()).item() for a, b in zip(one, exact, strict=True)])
        for one in (ours, with_gradients(outputs))
    )
    assert errors.min() > 0 and errors.max() < min(0.05, 2 * of_pytorch.max())
    assert errors.mean() < 1.5 * of_pytorch.mean()


def test_the_library_reads_every_stored_model_itself(path):
    model, crystals = load_model(path), awkward_cells()
    if not model.target.is_energy:
        with pytest.raises(eform.InputError, match="another property than an energy"):
            LoadedEngine(path)
        return
    known = [set(one.numbers) <= set(model.elements) for one in crystals]
    assert list(~LoadedEngine(path).evaluate(crystals)[0]) == known
    crystals = list(compress(crystals, known))
    members = [native_engine(one, model.graph).evaluate(crystals, True) for one in model.networks]
    _, energies, forces = LoadedEngine(path).evaluate(crystals)
    for name, ours in (("energies", energies), ("forces", forces)):
        each = [np.concatenate([getattr(one, name) for one in member]) for member in members]
        assert ours == pytest.approx(np.mean(each, axis=0), abs=1e-12)


def test_a_parametrized_weight_gets_its_gradient():
    network, graph = random_network(SMALL), build_graph(awkward_cells(), GRAPH)
    register_parametrization(network, "element_embedding", torch.nn.Linear(16, 16))
    weights = list(network.parameters())
    ours = NativePasses(network).energies(graph)
    theirs = network(*network_inputs(graph), len(graph.nodes))
    torch.testing.assert_close(
        *(torch.autograd.grad(one.sum(), weights) for one in (ours, theirs)), rtol=1e-3, atol=1e-3
    )


def test_the_passes_of_one_step_give_the_gradient_of_separate_ones():
    network = random_network(SMALL)
    passes, graph = NativePasses(network), build_graph(awkward_cells(), GRAPH)

    def gradients():
        loss = passes.energies(graph).sum() + passes.with_forces([graph])[0].forces.square().sum()
        return torch.autograd.grad(loss, list(network.parameters()))

    with passes.one_step():
        shared = gradients()
    torch.testing.assert_close(shared, gradients(), rtol=1e-4, atol=1e-4)


def test_graphs_in_one_pass_give_what_they_give_apart():
    network, cells = random_network(SMALL), awkward_cells()
    passes = NativePasses(network)
    graphs = [build_graph(part, GRAPH) for part in (cells[:4], cells[4:5], cells[5:])]

    def with_gradients(responses):
        loss = sum(n * one.forces.square().sum() for n, one in enumerate(responses, 1))
        return responses, torch.autograd.grad(loss, list(network.parameters()))

    together = with_gradients(passes.with_forces(graphs))
    apart = with_gradients([passes.with_forces([graph])[0] for graph in graphs])
    torch.testing.assert_close(together, apart, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(3, 1), (8, 64), (70, 33), (48, 48), (100, 130)])
@pytest.mark.parametrize("rank", [0, 2, 200])
def test_orthogonalising_agrees(shape, rank):
    torch.manual_seed(0)
    torch.set_num_threads(2)
    matrices = torch.randn(3, shape[0], rank) @ torch.randn(3, rank, shape[1])
    matrices /= matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    exact = orthogonalise(matrices.double(), torch.float64)
    ours = NativeOrthogonaliser(STEPS, NEWTON_SCHULZ)(matrices)
    assert (ours - exact).norm() <= 1e-3 * exact.norm()


def test_constant_energy_dynamics_drifts_no_more_than_with_pytorch(build):
    if build != "best":
        pytest.skip("once is enough")
    drifts = {}
    for engine in ("native", "torch"):
        atoms = rattled(bulk("MgO", "rocksalt", 4.25, cubic=True), 0.1)
        atoms.calc = eform.Calculator(engine=engine)
        steps = VelocityVerlet(atoms, 1 * units.fs).irun(100)
        drifts[engine] = np.ptp([atoms.get_total_energy() for _ in steps])
        assert atoms.get_kinetic_energy() > 20 * drifts[engine]
    assert drifts["native"] < 1.05 * drifts["torch"] + 1e-5
