# @package _global_
task_name: matbench
run_dir: runs/default
members: []  # run folders to average, fold by fold; the results go to a run_dir of their own
submission:
  name: eform  # the folder is matbench_v0.1_<name>
  authors: The eform developers
  notes: ""
