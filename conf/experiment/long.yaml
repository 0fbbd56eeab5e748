# @package _global_
# The default recipe for a GPU: a larger network, larger batches and three times the epochs.
defaults:
  - default

model: {width: 160, edge_width: 64}
schedule: {length: 20000, unit: steps, warmup_steps: 200}
optimizer: {lr: 0.004, batch_nodes: 8192}
springs: {start: 0.6, batch_atoms: 384}
