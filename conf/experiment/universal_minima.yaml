# @package _global_
# After `experiment=universal_polish`, with init_from=<its run> and shards of frames near minima too:
# most of the work goes to forces.
defaults:
  - universal_polish

seed: 4
schedule: {length: 6400}
optimizer: {lr: 0.0011, batch_nodes: 768}
teacher: {batch_atoms: 576, energy_weight: 0.3, force_weight: 0.5, virial_weight: 0.15}
walls: {pairs: 16}
