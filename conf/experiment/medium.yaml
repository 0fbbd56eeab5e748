# @package _global_
# Any property of some thousands of crystals, with error bars: two small networks, averaged.
members: 2
priors: true
validation_rows: 400
data: {unit: null}
graph: {neighbors: 16}
model: {blocks: 4, width: 96, edge_width: 32, degree: 4}
schedule: {length: 50, unit: epochs}
optimizer:
  lr: 0.005
  weight_decay: 0.08
  batch_nodes: 768
  full_rate_nodes: 16
  adam_factor: 2.0
  whiten: true
loss: {smooth: 0.25, forgive: 8.0}
springs: {enabled: false}
trainer: {validations: 5}
