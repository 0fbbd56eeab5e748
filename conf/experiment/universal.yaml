# @package _global_
# A potential of total energies, from a data set's DFT energies, a teacher's frames and DFT frames:
# teacher.shards=[<folder>] sources.dft.path=<file>. See docs/how-to/sources.md.
learn_scale: mixed
measure_relaxing: true
graph: {neighbors: 26}
model: {width: 224, cell_mean: false}
schedule: {length: 76000, unit: steps, warmup_steps: 400, power: 1.5}
optimizer: {lr: 0.0024, weight_decay: 0.04, batch_nodes: 768, full_rate_nodes: 8, whiten: true}
loss: {smooth: 0.5, forgive: 8.0}
springs: {enabled: false}
walls: {pairs: 12}
teacher:
  shards: ???
  batch_atoms: 1024
  energy_weight: 0.6
  force_weight: 0.7
  virial_weight: 0.2
  relative_weight: 0.09
  hot_force: 3.0
  repeats:  # by the folders of labels/; the small ones hold the cases that users try first
    elements: 2.5
    molecules: 3
    hot: 1.3
    new_chemistry: 1.5
    layers: 2
    searches: 3
    element_surfaces: 2
    element_defects: 1.5
    # The older teacher's small rattles are too soft, and newer folders cover most of the rest.
    labels: 0.5
    labels/small: 0
    near_rest: 0.5
    near_rest/small: 0
sources:  # one whose path is null is left out
  dft:  # crystals unlike the data set's, whose held-out frames widen the error bars
    path: null
    data: {group: id}
    batch_atoms: 80
    energy_weight: 0.25
    force_weight: 0.08
    virial_weight: 0.05
  gpaw:  # labels/gpaw: a few small cells, where the teachers fail
    path: null
    # No other source has solid noble gases. These put them at the Materials Project's energies.
    zero: {He: 0.0042, Ne: -0.0012, Ar: 0.0392, Kr: 0.0339, Xe: -0.0771}
    batch_atoms: 24
    held_out: 0.0
    energy_weight: 0.06
    force_weight: 0.04
    virial_weight: 0.02
    relative_weight: 0.004
  oxygen:  # labels/oxygen: on and in the +U metals, where the other sources all have +U
    path: null
    data: {scale: own}
    batch_atoms: 48
    held_out: 0.0
    energy_weight: 0.06
    force_weight: 0.04
  phonondb:  # labels/phonondb: forces alone
    path: null
    batch_atoms: 64
    held_out: 0.02
    force_weight: 0.15
    relative_weight: 0.015
trainer: {validations: 100, checkpoint_minutes: 5.0}
