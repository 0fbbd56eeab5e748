# @package _global_
# One trial of a Weights & Biases sweep, whose agent starts it; see conf/wandb_sweep.yaml.
defaults:
  - override /logger: wandb

test: false
sweep_dir: runs/sweep
run_dir: ${sweep_dir}/${oc.env:WANDB_RUN_ID}
