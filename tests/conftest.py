import os

import pytest
from hypothesis import settings
from support import ROOT, random_model

from eform.model.file import save_model
from eform.model.native.choice import is_native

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
    # Built engines are keyed by their source, so test runs can share them.
    os.environ.setdefault("EFORM_ENGINE_CACHE", str(ROOT / "build" / "engine"))
    is_native("auto")


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EFORM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def random_model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    save_model(random_model(), path)
    return path
