# @package _global_
# Submitit's local executor: all jobs start at once on this machine, and can share one GPU.
defaults:
  - override /hydra/launcher: submitit_local

hydra:
  mode: MULTIRUN
  launcher:
    timeout_min: 100000
    gpus_per_node: ${trainer.devices}  # or submitit hides every card
