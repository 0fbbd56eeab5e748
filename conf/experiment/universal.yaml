# @package _global_
# A local network that learns DFT energies and a teacher's frames together: teacher.shards=[<folder>].
init_from: matbench
seed: 2  # other batches than the base model had
model: {cell_mean: false}
schedule: {length: 5500, unit: steps, warmup_steps: 100}
optimizer: {lr: 0.0015, batch_nodes: 768, full_rate_nodes: 8}
springs: {enabled: false}
teacher:
  shards: ???
  batch_atoms: 384
