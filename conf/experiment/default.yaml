# @package _global_
# From scratch to a model that predicts and relaxes. With init_from, `plain` takes its place.
priors: true
model: {blocks: 6, width: 128, edge_width: 48}
schedule: {length: 80, power: 1.5}
optimizer:
  lr: 0.0025
  weight_decay: 0.08
  batch_nodes: 2048
  min_batches: 24
  full_rate_nodes: 8
  adam_factor: 3.0
  whiten: true
loss: {smooth: 0.5, forgive: 8.0}
springs:
  start: 0.5
  elemental_share: 0.2
  # Heavier weights cost accuracy; these relax less well. See docs/reference/models.md.
  energy_weight: 0.02
  force_weight: 0.008
  virial_weight: 0.008
