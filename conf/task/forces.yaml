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
  per_cell: null   # false if the energies are per atom; null takes only a label like e_form so
  scale: null      # an eform model's energies are converted to it; null is total if per_cell, else own (no change)
