"""Train one fold, from the data to the finished run folder."""

import logging
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from ase.data import chemical_symbols
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import Logger

from eform.potential.file import save_model
from eform.storage import write_json
from eform.training.batches.stream import FoldData
from eform.training.config import hardware
from eform.training.config.settings import RunSettings
from eform.training.eform_network.compiled import CompiledStep
from eform.training.eform_network.passes import passes_of
from eform.training.eform_network.priors import add_priors, fold_priors
from eform.training.module import TrainingModule
from eform.training.optim.schedule import Schedule
from eform.training.other_network import adapter_passes
from eform.training.run.finish import finished_model
from eform.training.run.folder import FORMAT, RunFolder
from eform.training.run.monitor import Monitor
from eform.training.run.plan import Plan, plan_run
from eform.training.run.results import score
from eform.training.run.start import Start, prepare
from eform.training.run.trainer import make_trainer
from eform.training.run.validation import Probe, Validation

log = logging.getLogger(__name__)
MakeLogger = Callable[[RunFolder], Logger]


@hardware.keeping_torch_modes()
def train_fold(
    settings: RunSettings,
    make_logger: MakeLogger | None = None,
    asked: Collection[str] | None = None,
) -> dict[str, Any] | None:
    """Start or resume the run, and return its metrics. Under DDP, ranks but the first get None."""
    accelerator = hardware.choose_accelerator(settings.trainer)
    plan = plan_run(settings, asked)
    folder = plan.folder
    trainer = make_trainer(plan.settings, accelerator, folder)
    with (
        folder.claim(plan.config, plan.start, plan.code)
        if trainer.is_global_zero
        else nullcontext()
    ):
        if folder.metrics.exists():
            log.info("%s has finished already, and is left as it is", folder.path)
            return folder.read_metrics()
        if make_logger and trainer.is_global_zero:
            trainer.logger = make_logger(folder)
            trainer.logger.log_hyperparams(plan.config)
        log.info("Preparing %s from %s", folder.path, plan.data.name)
        with hardware.without_denormals():
            hardware.tune_process(plan.settings.trainer, accelerator)
            start = prepare(plan)
            module, last = _fit(trainer, accelerator, plan, start)
        if not trainer.is_global_zero:
            return None
        with hardware.matmul_precision("highest"):
            record = _finish(accelerator, plan, start, module, last)
        write_json(folder.metrics, record)
        final = {
            f"{prefix}_{name}": record[rows][name]
            for prefix, rows in (("final_val", "validation"), ("test", "test"))
            for name in ("mae", "log_loss", "rocauc")
            if record[rows] and record[rows].get(name) is not None
        }
        for logger in trainer.loggers:
            logger.log_metrics(final)
        return record


def _fit(
    trainer: Trainer, accelerator: str, plan: Plan, start: Start
) -> tuple[TrainingModule, dict[str, float]]:
    """The trained module, and the last row of its history."""
    settings, options, folder = plan.settings, plan.settings.trainer, plan.folder
    networks, target = start.model.networks, start.model.target
    for network in networks if settings.priors else ():
        add_priors(network)
    batches = FoldData(start.own, settings, target, start.sources, start.elements)
    ranks = options.devices * options.num_nodes
    schedule = Schedule(settings.schedule, batches, ranks)
    batches.morse_from = int(settings.springs.start * (schedule.steps or 0)) * ranks
    if start.model.other_kinds:
        bf16 = options.precision == "bf16"  # not every network bears it
        members = [adapter_passes(network, learning=True, bf16=bf16) for network in networks]
    else:
        bf16 = hardware.use_bf16(options, accelerator)
        members = [passes_of(network, options, bf16) for network in networks]
    module = TrainingModule(networks, members, settings, schedule, bf16, target, start.free_zeros)
    module.train()
    batches.padded = module.passes.engine == "torch"
    if batches.padded:
        module.compiled = _compiled_step(module, accelerator)
    module.trained_on = {
        "accelerator": accelerator,
        "threads": torch.get_num_threads(),
        "precision": module.passes.precision,
        "engine": module.passes.engine,
    }

    validation = Validation(Probe(networks, settings), module, start.own, start.sources)
    monitor = Monitor(folder, validation)
    trainer.callbacks.append(monitor)  # type: ignore[attr-defined]
    saved = folder.read_checkpoint()
    if saved and saved["eform"]["progress"] >= 1:
        # Killed while it wrote the results.
        module.load_state_dict(saved["state_dict"])
        module.trained_on = saved["eform"].get("trained_on", module.trained_on)
        monitor.load_state_dict(saved["callbacks"][monitor.state_key])
    else:
        log.info(
            "%s %s on %s, with the %s engine in %s",
            *("Resuming" if saved else "Training", folder.path),
            hardware.describe_device(options, accelerator),
            *(module.passes.engine, module.passes.precision),
        )
        resume = folder.checkpoint if saved else None
        trainer.fit(module, datamodule=batches, ckpt_path=resume, weights_only=True)
    for network in networks if settings.priors else ():
        fold_priors(network)
    return module, monitor.history[-1] if monitor.history else {}


def _compiled_step(module: TrainingModule, accelerator: str) -> CompiledStep | None:
    options = module.settings.trainer
    backend = "inductor" if options.compile and hardware.can_compile(accelerator) else None
    cuda_graphs = options.cuda_graphs and accelerator == "cuda"
    if backend:
        torch.compiler.reset()  # earlier runs here count towards a recompile limit
    return CompiledStep(module, backend, cuda_graphs) if backend or cuda_graphs else None


def _finish(
    accelerator: str, plan: Plan, start: Start, module: TrainingModule, last: dict[str, float]
) -> dict[str, Any]:
    """Write the model and its predictions, and return the metrics."""
    zeros = {name: module.zero(name).detach().cpu().double().numpy() for name in start.zeros}
    model = replace(start.model, target=module.target)
    model = finished_model(model, plan, start, zeros, last.get("val_replay_mae"), accelerator)
    save_model(model, plan.folder.model)
    sources: dict[str, Any] = {}
    for name, frames in start.sources.items():
        sources[name] = {"frames": len(frames.train), "held_out": len(frames.held_out)}
        for error in ("mae", "force_mae", "force_median"):
            if (key := f"val_{name}_{error}") in last:
                sources[name][error] = last[key]
        if name in zeros:
            zero = np.round(start.zeros[name] + zeros[name], 4)
            sources[name]["zero"] = {chemical_symbols[one]: zero[one] for one in frames.elements}
    return {
        "format": FORMAT,
        "data": plan.data.provenance,
        "fold": plan.settings.fold,
        "unit": model.target.unit,
        "training": {
            "rows": len(plan.split.train),
            **{name: last.get(name) for name in ("steps", "epochs", "seconds")},
            "parameters": sum(parameter.numel() for parameter in module.parameters()),
            "network": model.network.description if model.other_kinds else None,
            **module.trained_on,
            **{name: model.provenance[name] for name in ("init_from", "teachers", "sources")},
        },
        **score(model, accelerator, plan, start.shifts),
        "sources": sources,
        "target": asdict(plan.data.target if plan.settings.learn_scale else model.target),
        "task": plan.data.task,
    }
