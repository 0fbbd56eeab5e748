# @package _global_
task_name: matbench
run_dir: runs/default
members: []  # run folders to average, fold by fold; the results go to a run_dir of their own
merge: []    # other tasks for the same submission: each a run folder, or a list of them to average
submission:
  name: null  # the folder is matbench_v0.1_<name>; null takes the network's
  description: null  # likewise; a class of your own is described by its docstring
  authors: The eform developers
  notes: ""
  source_url: null  # where the code can be found; it is added to the notes
