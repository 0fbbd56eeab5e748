# @package _global_
# After `experiment=universal`, with init_from=<its run>: a lower rate, and more weight on DFT
# energies and on small forces.
defaults:
  - universal

seed: 3
schedule: {length: 5400}
optimizer: {lr: 0.0007, batch_nodes: 1280}
teacher: {batch_atoms: 288, energy_weight: 0.2, force_weight: 0.25, virial_weight: 0.08, hot_force: 0.5}
