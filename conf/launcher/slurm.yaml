# @package _global_
# One SLURM job for each fold or trial. A pre-empted job is queued again, and resumes.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  mode: MULTIRUN
  launcher:
    name: eform
    timeout_min: 240
    max_num_timeout: 20
    nodes: ${trainer.num_nodes}
    tasks_per_node: ${trainer.devices}
    gpus_per_node: ${gpus:${trainer.accelerator},${trainer.devices}}  # none for the CPU
    cpus_per_task: 8
    mem_gb: 32
    # A job inherits these from one that submits it, and `srun` then refuses to start.
    setup: ["unset SLURM_MEM_PER_CPU SLURM_MEM_PER_GPU $(compgen -v SLURM_CPU_BIND)"]
