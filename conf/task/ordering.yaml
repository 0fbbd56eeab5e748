# @package _global_
defaults:
  - /potential: eform
  - /corpus: matcalc

task_name: ordering
model: null            # for potential=eform: a name, a model file or a run folder; null is `matbench`
device: cpu
modes: [sp, hydro, full]  # [] computes nothing, and only writes the reports again
out_dir: results/ordering
merge: []              # other out_dirs whose potentials join this leaderboard
seen_by: null          # the potential whose training set defines "unseen"; null takes all that say
relax:
  optimizer: BFGS      # or FIRE, LBFGS
  fmax: 0.01           # eV/Å
  steps: 300
relax_max_atoms: null  # larger cells are left out of hydro and full
workers: null          # null takes every core, or one worker on a GPU
timeout: 3600          # seconds for one row
batch_rows: 64         # cells that an eform model relaxes at once with BFGS; 1 uses ASE's own
