defaults:
  - _self_
  - quiet_hydra
  - data: matbench
  - potential: nequix

out_dir: labels/default  # the same command resumes; run it several times at once for more cores
fold: 0                  # 0 to 4, or `all`: only this fold's training rows are parents
validation_rows: 3000    # held out as in training
frames: 50000            # disturbed frames; each parent adds one at rest
shard_frames: 2000       # an interruption loses the unfinished shard
max_atoms: 32            # of a parent
seed: 0
exclude: []              # structure files whose formulas no substitution or vacancy may make
student: null            # an eform model, whose relaxations give the frames of mix.student
note: ""                 # goes into each shard's record of the teacher
timeout: 600             # seconds for one frame
model: null              # for potential=eform
device: cpu

parents:
  frames: 3              # disturbed frames each time that a parent is drawn
  cheap_atoms: 5         # larger parents are drawn less often, as they cost more
  rarity: 0.35           # how far rare pairs of elements are favoured; 0 follows the data set

mix:                     # shares of the kinds of frame
  small: 0.25
  medium: 0.24
  hot: 0.21
  close: 0.025
  substituted: 0.18
  vacancy: 0.03
  surface: 0.04
  dimer: 0.025
  student: 0.0

hydra:
  help:
    template: |
      Disturb the training rows of a data set, and label the frames with a potential.

      Example:
        eform label potential=nequix data=file data.path=my.parquet fold=0 frames=50000 out_dir=labels/a

      Groups (group=option):
      $APP_CONFIG_GROUPS
      Settings (key=value):
      $CONFIG
