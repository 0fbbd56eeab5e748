# @package _global_
# The last stage: `experiment=universal_minima` again, from its run, at a lower rate.
defaults:
  - universal_minima

seed: 5
schedule: {length: 5800}
optimizer: {lr: 0.0006, batch_nodes: 896}
teacher: {force_weight: 0.7}
