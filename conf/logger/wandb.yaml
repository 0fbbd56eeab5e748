# One Weights & Biases run for each fold, grouped by run_dir.
name: wandb
project: eform
entity: null
offline: false
