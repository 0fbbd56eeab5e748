# @package _global_
# A small, quick potential from scratch, on the frames of `eform label preset=own_system`.
fold: all
validation_rows: 300
data: {frames: true, label: null, group: none}
graph: {neighbors: 18}
model: {blocks: 3, width: 96, edge_width: 32, cell_mean: false}
schedule: {length: 10, unit: minutes, warmup_steps: 50}
optimizer: {lr: 0.004, weight_decay: 0.03, batch_nodes: 256, whiten: true}
forces: {energy_weight: 1.0, relative_weight: 0.05}
springs: {enabled: false}
walls: {pairs: 4}
trainer: {validations: 5, compile: false}
