# @package _global_
# A potential of total energies, from a data set's DFT energies, a teacher's frames and DFT frames:
# teacher.shards=[<folder>] sources.dft.path=<file>. See docs/how-to/sources.md.
init_from: matbench
seed: 2  # other batches than the base model had
learn_scale: total
measure_relaxing: true
model: {cell_mean: false}
schedule: {length: 120000, unit: steps, warmup_steps: 200, power: 1.5}
optimizer: {lr: 0.0015, weight_decay: 0.05, batch_nodes: 768, full_rate_nodes: 8, whiten: true}
loss: {smooth: 0.5, forgive: 8.0}
springs: {enabled: false}
walls: {pairs: 16}
teacher:
  shards: ???
  batch_atoms: 576
  energy_weight: 0.5
  force_weight: 0.8
  virial_weight: 0.2
  relative_weight: 0.04
  hot_force: 2.0
  repeats:  # by the folders of labels/; the small ones hold the cases that users try first
    elements: 4
    molecules: 4
    layers: 2
    searches: 3
    element_surfaces: 2
    element_defects: 2
    # The older teacher's small rattles are too soft, and newer folders cover most of the rest.
    labels: 0.5
    labels/small: 0
    near_rest: 0.5
    near_rest/small: 0
sources:  # one whose path is null is left out
  dft:  # crystals unlike the data set's, whose held-out frames widen the error bars
    path: null
    data: {group: id}
    batch_atoms: 64
    energy_weight: 0.3
    force_weight: 0.1
    virial_weight: 0.05
  gpaw:  # labels/gpaw: a few small cells, where the teachers fail
    path: null
    batch_atoms: 8
    held_out: 0.0
    energy_weight: 0.1
    force_weight: 0.02
    virial_weight: 0.02
  phonondb:  # labels/phonondb: forces alone
    path: null
    batch_atoms: 64
    held_out: 0.02
    force_weight: 0.15
    relative_weight: 0.015
trainer: {validations: 40, checkpoint_minutes: 5.0}
