# @package _global_
# Energies, forces and stress of DFT frames: experiment=forces data=file data.path=<frames> init_from=universal.
data: {frames: true, label: null}
model: {cell_mean: false}
schedule: {length: 9, unit: minutes, warmup_steps: 30}
optimizer: {lr: 0.0015, weight_decay: 0.01, batch_nodes: 192}
springs: {enabled: false}
trainer: {validations: 5, compile: false, precision: fp32}
