"""Train one fold, from the data to the finished run folder."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pooch
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import Logger

from eform.data.folds import Split, split_rows
from eform.data.graph_cache import GraphCache
from eform.data.sources import DataSet, open_data
from eform.errors import InputError
from eform.inference.predictor import Predictor
from eform.model.file import Model, find_model, find_shipped, load_model, save_model
from eform.storage import write_json
from eform.training import hardware
from eform.training.batches import FoldData
from eform.training.folder import FORMAT, RunFolder
from eform.training.module import FormationEnergy
from eform.training.monitor import Monitor
from eform.training.results import write_formulas, write_predictions
from eform.training.schedule import Schedule
from eform.training.settings import RunSettings
from eform.training.start import cached_predictions, count_seen_test_rows, starting_model
from eform.training.trainer import make_trainer

log = logging.getLogger(__name__)
MakeLogger = Callable[[RunFolder], Logger]


def train_fold(
    settings: RunSettings, make_logger: MakeLogger | None = None
) -> dict[str, Any] | None:
    """Start or resume the run, and return its metrics. Under DDP, ranks but the first get None."""
    accelerator = hardware.choose_accelerator(settings.trainer)
    folder, base, base_digest = folder_of(settings), None, None
    if settings.init_from:
        if settings.init_from == "shipped":
            path = find_shipped(folder.stored_value("init_from_sha256"))
        else:
            path = find_model(settings.init_from)
        base, base_digest = load_model(path), pooch.file_hash(str(path))
        settings = replace(settings, graph=base.graph, model=base.network.settings)
    data = open_data(settings.data)
    config = {**asdict(settings), "data_sha256": data.digest, "init_from_sha256": base_digest}
    trainer = make_trainer(settings, accelerator, folder)
    with folder.claim(config) if trainer.is_global_zero else nullcontext():
        if folder.metrics.exists():
            log.info("%s has finished already, and is left as it is", folder.path)
            return folder.read_metrics()
        if make_logger and trainer.is_global_zero:
            trainer.logger = make_logger(folder)
            trainer.logger.log_hyperparams(config)
        split = _split(settings, data)
        model, record = _fit(trainer, accelerator, settings, data, split, base, folder)
        if not trainer.is_global_zero:
            return None
        save_model(model, folder.model)
        record |= _score(Predictor(model, accelerator), data, split, base, folder)
        write_json(folder.metrics, record)
        for logger in trainer.loggers:
            maes = {"final_val_mae": record["validation"], "test_mae": record["test"]}
            logger.log_metrics({name: scores["mae"] for name, scores in maes.items() if scores})
        return record


def folder_of(settings: RunSettings) -> RunFolder:
    return RunFolder(Path(settings.run_dir).expanduser() / f"fold_{settings.fold}")


def _split(settings: RunSettings, data: DataSet) -> Split:
    held_out = 0 if settings.refit else settings.validation_rows
    split = split_rows(data.table.test_fold, settings.fold, held_out)
    if not settings.test:
        return replace(split, test=split.test[:0])
    if not len(split.test) and settings.fold != "all":
        raise InputError(f"fold {settings.fold} has no test rows: use fold=all, or test=false")
    return split


def _fit(
    trainer: Trainer,
    accelerator: str,
    settings: RunSettings,
    data: DataSet,
    split: Split,
    base: Model | None,
    folder: RunFolder,
) -> tuple[Model, dict[str, Any]]:
    hardware.tune_process(settings.trainer, accelerator)
    graphs = GraphCache(data.folder, settings.graph, settings.symmetry)
    model = starting_model(settings, data, graphs, split, base)
    batches = FoldData(data.table, graphs, split.train, settings)
    schedule = Schedule(settings.schedule, batches, settings.trainer.devices * trainer.num_nodes)
    bf16 = hardware.use_bf16(settings.trainer, accelerator)
    compiled = hardware.use_compiler(settings.trainer)
    module = FormationEnergy(model.network, settings, schedule, bf16, compiled)

    counts = data.table.compositions(split.validation)
    rows = split.validation[~np.delete(counts, model.elements, axis=1).any(axis=1)]

    def validate() -> float:
        predictions = cached_predictions(model.network, graphs, rows)
        return float(np.abs(predictions - data.table.labels[rows]).mean())

    monitor = Monitor(folder, validate if len(rows) else None)
    trainer.callbacks.append(monitor)  # type: ignore[attr-defined]
    resume = folder.checkpoint if folder.checkpoint.exists() else None
    saved = torch.load(resume, "cpu", weights_only=True) if resume else None
    if saved and saved["eform"]["progress"] >= 1:
        # Killed while it wrote the results.
        module.load_state_dict(saved["state_dict"])
        monitor.load_state_dict(saved["callbacks"][monitor.state_key])
    else:
        log.info("%s %s on %s", "Resuming" if resume else "Training", folder.path, data.name)
        trainer.fit(module, datamodule=batches, ckpt_path=resume, weights_only=True)
    last = monitor.history[-1] if monitor.history else {}
    return model, {
        "format": FORMAT,
        "data": data.provenance,
        "fold": settings.fold,
        "unit": "eV/atom",
        "training": {
            "rows": len(split.train),
            **{name: last.get(name) for name in ("steps", "epochs", "seconds")},
            "parameters": sum(parameter.numel() for parameter in model.network.parameters()),
            "accelerator": accelerator,
            "threads": torch.get_num_threads(),
            "precision": "bf16" if bf16 else "fp32",
            "init_from": model.provenance["init_from"],
        },
    }


def _score(
    predictor: Predictor, data: DataSet, split: Split, base: Model | None, folder: RunFolder
) -> dict[str, Any]:
    scores: dict[str, Any] = {"validation": None, "test": None}
    if len(split.validation):
        scores["validation"] = write_predictions(
            predictor, data.table, split.validation, folder.validation
        )
    if len(split.test):
        scores["test"] = write_predictions(predictor, data.table, split.test, folder.predictions)
        scores["test"]["seen_by_init"] = count_seen_test_rows(base, data, split) if base else 0
        write_formulas(data.table, split.test, folder.formulas)
    return scores
