# @package _global_
# From scratch to a model that predicts and relaxes. A model from init_from takes the second of two
# values, which is that of `experiment=plain`.
priors: ${new_or_tuned:true,false}
model: {blocks: 6, width: 128, edge_width: 48}
schedule:
  length: ${new_or_tuned:80,100}
  power: ${new_or_tuned:1.5,1.0}
optimizer:
  lr: ${new_or_tuned:0.0025,0.002}
  weight_decay: ${new_or_tuned:0.08,0.1}
  batch_nodes: ${new_or_tuned:2048,1024}
  min_batches: ${new_or_tuned:24,0}
  full_rate_nodes: ${new_or_tuned:8,1000}
  adam_factor: ${new_or_tuned:3.0,1.0}
  whiten: ${new_or_tuned:true,false}
loss:
  smooth: ${new_or_tuned:0.5,0.0}
  forgive: ${new_or_tuned:8.0,null}
springs:
  start: ${new_or_tuned:0.5,0.0}
  elemental_share: ${new_or_tuned:0.2,0.25}
  # Heavier springs cost accuracy; these relax less well. See docs/reference/benchmarks.md.
  energy_weight: ${new_or_tuned:0.02,0.1}
  force_weight: ${new_or_tuned:0.008,0.03}
  virial_weight: ${new_or_tuned:0.008,0.03}
