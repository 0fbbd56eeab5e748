# @package _global_
# The sampler is seeded and finished trials answer from their folders, so the same command resumes.
defaults:
  - override /hydra/sweeper: optuna
  - override /hydra/sweeper/sampler: tpe

test: false
sweep_dir: runs/sweep
run_dir: ${sweep_dir}/trial_${hydra:job.num}

hydra:
  mode: MULTIRUN
  hydra_logging:
    loggers:
      alembic: {level: WARNING}
  sweep:
    dir: ${sweep_dir}
  sweeper:
    sampler: {seed: 0, n_startup_trials: 5}
    direction: minimize
    n_trials: 20
    n_jobs: 1
    params:
      optimizer.lr: tag(log, interval(0.0005, 0.01))
      optimizer.weight_decay: tag(log, interval(0.003, 0.3))
