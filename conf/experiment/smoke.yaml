# @package _global_
# A tiny model and a few steps: under a minute a fold, and repeatable bit for bit on a CPU.
validation_rows: 200
graph: {neighbors: 8}
model: {blocks: 1, width: 32, edge_width: 16, angle_channels: 4, degree: 2}
schedule: {length: 60, unit: steps, warmup_steps: 5}
optimizer: {lr: 0.01, batch_nodes: 256}
springs: {batch_atoms: 48}
trainer: {compile: false, precision: fp32, validations: 3}
