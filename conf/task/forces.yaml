# @package _global_
defaults:
  - /potential: eform

task_name: forces
model: null        # for potential=eform: a name, a model file or a run folder
device: cpu
out_dir: results/forces
data:
  path: ???        # a file or folder of frames, as experiment=forces reads them
  label: null      # these five are keys of a frame; null takes the usual ones, and `none` leaves it out
  forces: null
  stress: null
  virial: null
  group: null
  per_cell: true   # false if the energies are per atom
  scale: total     # of the energies; an eform model's are converted to it. `own` converts nothing
