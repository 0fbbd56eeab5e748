# @package _global_
task_name: matbench
run_dir: runs/default
submission:
  name: eform  # the folder is matbench_v0.1_<name>
  authors: The eform developers
  notes: ""
