"""From trained networks to a model: the elements that it answers for, and its error bars."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from eform.potential.model import Model
from eform.potential.target import Target
from eform.training.batches.energies import less_zero
from eform.training.batches.frames import Frames
from eform.training.batches.sources import resting_crystals, shard_folders
from eform.training.calibration.fit import MIN_ROWS, calibrate, with_prototypes, with_seen
from eform.training.calibration.leaks import HELD_OUT, possible_hashes
from eform.training.calibration.recalibration import relaxing_calibration
from eform.training.run.plan import Plan
from eform.training.run.start import Start
from eform.training.run.validation import Probe

log = logging.getLogger(__name__)
MOST_DRIFT = 0.05  # eV/atom from the starting model, on replay's held-out frames
LOGIT_FACTORS = np.geomspace(0.1, 2, 60)


def finished_model(
    model: Model,
    plan: Plan,
    start: Start,
    zeros: Mapping[str, np.ndarray],
    drift: float | None,
    device: str,
) -> Model:
    """`zeros` are the sources' energy zeros, as far as training has moved them."""
    table, split = plan.data.table, plan.split
    model = replace(model, elements=_elements(model, plan, start, drift))
    for network in model.networks if model.other_kinds else ():
        network.record_output(start.elements[-1])
    if model.target.is_class and len(start.own.held_out) >= MIN_ROWS:
        model.target = _temperature_scaled(model, plan, start.own)
    # The labels of `start` are the networks' own, without the reference energies.
    bare, own = replace(model, reference_energies=None), start.own
    held_out, others = [(own.table, own.held_out)], []
    for name in plan.files:
        frames = start.sources[name]
        held_out.append((less_zero(frames.table, zeros[name]), frames.held_out))
        others.append((frames.table, np.r_[frames.train, frames.held_out]))
    never_learnt = possible_hashes(table, split.validation).ravel()
    if plan.base and HELD_OUT in plan.base.calibration:
        still = np.setdiff1d(plan.base.calibration[HELD_OUT], possible_hashes(table, split.train))
        never_learnt = np.r_[never_learnt, still]
    model.calibration = bare.calibration = calibrate(bare, table, split, device, held_out, others)
    model.calibration[HELD_OUT] = np.unique(never_learnt)
    if plan.settings.measure_relaxing:
        model.calibration |= relaxing_calibration(bare, own.table, own.held_out, device)
    for frames in map(start.sources.__getitem__, shard_folders(plan.settings)):
        model = with_seen(model, frames.table, resting_crystals(frames, table))
    return with_prototypes(model, [(table, np.r_[split.train, split.validation]), *others])


def _temperature_scaled(model: Model, plan: Plan, own: Frames) -> Target:
    """Training leaves a classifier too sure: its log-odds are scaled to fit the validation rows."""
    target, labels = model.target, own.table.labels[own.held_out]
    found = Probe(model.networks, plan.settings).values(target, own, own.held_out)
    logits = np.outer(LOGIT_FACTORS, 2 * np.arctanh((2 * found - 1) * (1 - 1e-12)))
    labels = (labels * len(labels) + 1) / (len(labels) + 2)  # Platt's: few rows prove no certainty
    best = LOGIT_FACTORS[(np.logaddexp(0, logits) - labels * logits).sum(axis=1).argmin()]
    return replace(target, spread=target.spread * float(best))


def _elements(model: Model, plan: Plan, start: Start, drift: float | None) -> list[int]:
    """Fine-tuning forgets the elements that it has no labels for, unless replay has kept them."""
    base, absent = plan.base, len(model.elements) - len(start.elements)
    if base is None or not absent:
        return model.elements
    scales = {base.target.scale, model.target.scale}
    same_references = model.reference_energies is base.reference_energies
    if drift is None:
        cause = "replay.enabled=true may keep them"
    elif base.target.scale == "mixed" and model.target.scale != "mixed":
        cause = "it knows them on its own scale alone, which data.scale and learn_scale=mixed keep"
    elif (len(scales) > 1 and "own" not in scales) or not same_references:
        cause = "it knows them on another energy scale alone"
    elif drift > MOST_DRIFT:
        cause = (
            f"their energies have moved by {model.target.show(drift)}, which a lower optimizer.lr "
            "or a larger replay.batch_atoms would lessen"
        )
    else:
        return model.elements
    advice = f": {cause}" if model.target.is_energy else ""
    log.info("The model refuses the %d elements of init_from that the data lacks%s", absent, advice)
    return start.elements
