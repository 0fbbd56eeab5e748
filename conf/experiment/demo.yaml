# @package _global_
# A small model on the demo data, about half a minute a fold.
defaults:
  - override /data: demo
graph: {neighbors: 14}
model: {blocks: 2, width: 48, edge_width: 24, angle_channels: 4}
schedule: {length: 20, unit: epochs, warmup_steps: 10}
optimizer: {lr: 0.008, weight_decay: 0.03, batch_nodes: 128}
springs: {enabled: false}
trainer: {compile: false, precision: fp32}
