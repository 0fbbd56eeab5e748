# @package _global_
# The named model `fast`: the small network of `fast`, on the labels of `universal`.
defaults:
  - universal

graph: {neighbors: 18}
model: {blocks: 3, width: 96, edge_width: 32}
schedule: {length: 25000}
optimizer: {lr: 0.005, weight_decay: 0.02}
teacher: {energy_weight: 1.0, force_weight: 1.5, virial_weight: 0.4, relative_weight: 0.15}
