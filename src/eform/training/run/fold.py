"""Train one fold, from the data to the finished run folder."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import Logger

from eform.data.folds import Split
from eform.data.graph_cache import GraphCache
from eform.data.sources import DataSet, open_data
from eform.potential.file import Model, load_model, save_model
from eform.potential.named import file_hash
from eform.storage import write_json
from eform.training.batches.frames import Frames
from eform.training.batches.replay import replay_frames
from eform.training.batches.stream import FoldData
from eform.training.batches.teacher import refuse_shards_as_data, shards_digest, teacher_frames
from eform.training.calibration.fit import calibrate
from eform.training.config import hardware
from eform.training.config.choices import choose_split, warn_of_lost_forces, with_base, with_data
from eform.training.config.settings import RunSettings
from eform.training.config.stored import as_begun, base_path, data_as_begun
from eform.training.losses.priors import add_priors, fold_priors
from eform.training.module import FormationEnergy
from eform.training.optim.schedule import Schedule
from eform.training.run.folder import FORMAT, RunFolder
from eform.training.run.monitor import Monitor
from eform.training.run.results import score
from eform.training.run.start import count_seen_test_rows, starting_model
from eform.training.run.trainer import make_trainer
from eform.training.run.validation import Validation

log = logging.getLogger(__name__)
MakeLogger = Callable[[RunFolder], Logger]


class Run(NamedTuple):
    """What a fold trains with, once every setting is settled."""

    settings: RunSettings
    folder: RunFolder
    data: DataSet
    split: Split
    base: Model | None
    teacher_digest: str | None


@hardware.keeping_torch_modes()
def train_fold(
    settings: RunSettings, make_logger: MakeLogger | None = None
) -> dict[str, Any] | None:
    """Start or resume the run, and return its metrics. Under DDP, ranks but the first get None."""
    accelerator = hardware.choose_accelerator(settings.trainer)
    run, config = _settle(settings)
    settings, folder, data, split, base, _ = run
    trainer = make_trainer(settings, accelerator, folder)
    with folder.claim(config) if trainer.is_global_zero else nullcontext():
        if folder.metrics.exists():
            log.info("%s has finished already, and is left as it is", folder.path)
            return folder.read_metrics()
        if make_logger and trainer.is_global_zero:
            trainer.logger = make_logger(folder)
            trainer.logger.log_hyperparams(config)
        with hardware.without_denormals():
            model, record = _fit(trainer, accelerator, run)
        if not trainer.is_global_zero:
            return None
        with hardware.full_precision():
            model.calibration = calibrate(model, data.table, split, accelerator)
            save_model(model, folder.model)
            record |= score(model, accelerator, settings.trainer.engine, data, split, folder)
        if record["test"]:
            record["test"]["seen_by_init"] = count_seen_test_rows(base, data, split) if base else 0
        record |= {"target": asdict(model.target), "task": data.task}
        write_json(folder.metrics, record)
        for logger in trainer.loggers:
            maes = {"final_val_mae": record["validation"], "test_mae": record["test"]}
            logger.log_metrics({name: scores["mae"] for name, scores in maes.items() if scores})
        return record


def folder_of(settings: RunSettings) -> RunFolder:
    return RunFolder.of_fold(settings.run_dir, settings.fold)


def _settle(settings: RunSettings) -> tuple[Run, dict[str, Any]]:
    """The run, and the config that identifies it."""
    folder, base, base_digest = folder_of(settings), None, None
    settings = as_begun(settings, folder)
    if settings.init_from:
        path = base_path(settings.init_from, folder)
        base, base_digest = load_model(path), file_hash(path)
        settings = with_base(settings, base)
        if settings.replay.enabled:
            base.target.require_energy("replay.enabled=true")
    refuse_shards_as_data(settings.data)
    data = open_data(data_as_begun(settings.data, folder))
    split = choose_split(settings, data)
    settings = with_data(settings, data, split)
    if base:
        warn_of_lost_forces(settings, data, base)
    teacher_digest = shards_digest(settings.teacher.folders)
    config = asdict(settings) | {"teacher_sha256": teacher_digest, "data_sha256": data.digest}
    config["init_from_sha256"] = base_digest
    return Run(settings, folder, data, split, base, teacher_digest), config


def _fit(trainer: Trainer, accelerator: str, run: Run) -> tuple[Model, dict[str, Any]]:
    settings, folder, data, split, base, teacher_digest = run
    hardware.tune_process(settings.trainer, accelerator)
    others: dict[str, Frames] = {}
    if teacher_digest:
        others["teacher"] = teacher_frames(settings, data, split, teacher_digest)
    graphs = GraphCache(data.folder, settings.graph, settings.symmetry, data.learns_slopes)
    model = starting_model(settings, data, graphs, split, base)
    for network in model.networks if settings.priors else ():
        add_priors(network)
    if base and settings.replay.enabled:
        others["replay"] = replay_frames(settings, model, base.elements)
    batches = FoldData(data.table, graphs, split.train, settings, model.target, others)
    ranks = settings.trainer.devices * trainer.num_nodes
    schedule = Schedule(settings.schedule, batches, ranks)
    batches.springs_from = int(settings.springs.start * (schedule.steps or 0)) * ranks
    bf16 = hardware.use_bf16(settings.trainer, accelerator)
    compiled = hardware.use_compiler(settings.trainer)
    module = FormationEnergy(
        model.network, settings, schedule, bf16, compiled, model.target, model.siblings
    )
    batches.padded = module.passes.needs_padding

    own = Frames(data.table, graphs, split.train, split.validation)
    validation = Validation(model, settings, own, others.get("teacher"))
    monitor = Monitor(
        folder, (lambda: validation.errors(module.target)) if validation.has_rows else None
    )
    trainer.callbacks.append(monitor)  # type: ignore[attr-defined]
    saved = folder.read_checkpoint()
    if saved and saved["eform"]["progress"] >= 1:
        # Killed while it wrote the results.
        module.load_state_dict(saved["state_dict"])
        monitor.load_state_dict(saved["callbacks"][monitor.state_key])
    else:
        log.info("%s %s on %s", "Resuming" if saved else "Training", folder.path, data.name)
        resume = folder.checkpoint if saved else None
        trainer.fit(module, datamodule=batches, ckpt_path=resume, weights_only=True)
    for network in model.networks:
        fold_priors(network)
    last = monitor.history[-1] if monitor.history else {}
    return replace(model, target=module.target), {
        "format": FORMAT,
        "data": data.provenance,
        "fold": settings.fold,
        "unit": model.target.unit,
        "training": {
            "rows": len(split.train),
            **{name: last.get(name) for name in ("steps", "epochs", "seconds")},
            "parameters": sum(parameter.numel() for parameter in module.parameters()),
            "accelerator": accelerator,
            "threads": torch.get_num_threads(),
            "precision": module.passes.precision,
            "engine": "native" if module.passes.native else "torch",
            "init_from": model.provenance["init_from"],
            "teachers": model.provenance["teachers"],
        },
    }
