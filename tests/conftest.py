import logging
import os
from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch
from hypothesis import settings
from support import random_model

from eform.potential.file import save_model
from eform.potential.named import NAMED, unpacked

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test reads or changes the user's caches, or reaches a real service."""
    home = tmp_path_factory.mktemp("environment")
    os.environ.update(
        EFORM_CACHE=str(home / "cache"),
        MATMINER_DATA=str(home / "matminer"),
        WANDB_MODE="offline",
        WANDB_ERROR_REPORTING="false",
        WANDB_CACHE_DIR=str(home / "wandb"),
        WANDB_CONFIG_DIR=str(home / "wandb"),
        WANDB_DATA_DIR=str(home / "wandb"),
    )
    for name in ("MP_API_KEY", "EFORM_ENGINE"):
        os.environ.pop(name, None)


@pytest.fixture(scope="session")
def oldest_models(private_environment):
    return unpacked(NAMED["matbench"].packed)


@pytest.fixture(scope="session")
def saddle_model(oldest_models):
    """Tests of the rattle need a known surface. On this one, simple cubic Cu is a saddle."""
    return oldest_models[1]


@contextmanager
def process_state_restored():
    """Training, Lightning and Hydra set these for the whole process, as a program may."""
    root = logging.getLogger()
    settings = [
        (torch.get_num_threads, torch.set_num_threads),
        (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
        (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
        (root.getEffectiveLevel, root.setLevel),
    ]
    before, handlers = [read() for read, _ in settings], list(root.handlers)
    torch.manual_seed(0)
    with patch.dict(os.environ):
        yield
    root.handlers[:] = handlers  # Hydra's writes to a captured stream that is about to close
    for (read, write), value in zip(settings, before, strict=True):
        if read() != value:
            write(value)


@pytest.fixture(scope="module", autouse=True)
def independent_file():
    """A module's fixtures are built before any test's own."""
    with process_state_restored():
        yield


@pytest.fixture(autouse=True)
def independent_test():
    with process_state_restored():
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EFORM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def random_model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    save_model(random_model(), path)
    return path
