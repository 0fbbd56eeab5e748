# wandb sweep conf/wandb_sweep.yaml, then wandb agent <id>. Edit the fixed overrides at the end.
method: bayes
metric: {name: final_val_mae, goal: minimize}
parameters:
  optimizer.lr: {distribution: log_uniform_values, min: 0.0005, max: 0.01}
  optimizer.weight_decay: {distribution: log_uniform_values, min: 0.003, max: 0.3}
command:
  - eform
  - train
  - sweep=wandb
  - ${args_no_hyphens}
  - experiment=cpu
