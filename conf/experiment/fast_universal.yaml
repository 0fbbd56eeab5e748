# @package _global_
# `universal`'s recipe for a small network, on frames that `universal` has labelled.
# labels/distil.sh makes them, and starts it.
defaults:
  - universal

graph: {neighbors: 18}
model: {blocks: 3, width: 80, edge_width: 32}
schedule: {length: 30000}
optimizer: {lr: 0.004, weight_decay: 0.02, batch_nodes: 160}
teacher: {batch_atoms: 768, energy_weight: 1.0, force_weight: 1.4, virial_weight: 0.4, relative_weight: 0.15}
trainer: {validations: 20}
