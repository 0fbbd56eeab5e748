defaults:
  - _self_
  - quiet_hydra
  - data: matbench
  - network: eform
  - trainer: default
  - logger: csv
  - experiment: default
  - sweep: null
  - launcher: null

run_dir: runs/default  # each fold writes to <run_dir>/fold_<k>
fold: 0                # 0 to 4, or `all` to train on every row
seed: 0
test: true             # false leaves the test rows alone, for trials and sweeps
validation_rows: 3000  # held out of the training rows; at most a tenth of them
refit: false           # true trains on the validation rows too
init_from: null        # a model's name, file or run folder; it sets `model` and `graph`
members: 1             # networks that are trained side by side, and averaged
priors: false          # true tells new networks that like elements and like bonds behave alike; for few rows
learn_scale: null      # mixed learns total energies, less a constant for +U; null is data.scale
measure_relaxing: false  # true relaxes validation rows at the end, to measure the error that this adds
symmetry: 0.01         # Å; atoms equivalent within this share a node in training. 0 turns it off

graph:
  neighbors: 20        # K
  shell_width: 0.4     # w, Å
  max_radius: 8.0      # Å

model:                 # not a group: a folder conf/model would capture the `model=` of evaluate
  blocks: 4
  width: 160           # features of an atom
  edge_width: 64
  angle_channels: 8
  degree: 4            # of the Legendre polynomials of bond angles
  cell_mean: true      # false makes the network local: no atom sees the mean over its cell

schedule:
  length: 100
  unit: epochs         # steps, epochs or minutes
  warmup_steps: 50
  power: 1.0           # the rate falls as (1 − the share done) to this power

optimizer:
  name: muon           # or adamw
  lr: 0.002
  weight_decay: 0.1
  batch_nodes: 1024
  batch_crystals: null # for another network than eform's; null takes batch_nodes atoms on average
  min_batches: 0       # with few rows, batches shrink until an epoch has about this many
  full_rate_nodes: 1000  # a crystal with n nodes more than this is in √(this / n) of the epochs
  adam_factor: 1.0     # embeddings and biases learn at this times `lr`
  whiten: false        # true evens out each layer's inputs before Muon's step

loss:                  # of each row's error; both are in units of the batch's mean absolute error
  smooth: 0.0          # errors below this count as squares, and larger ones by their size
  forgive: null        # an error of this size pulls half as hard, for labels that may be wrong
  squared: false       # true takes the mean squared error in the place of both

springs:               # a Morse model around each minimum, which teaches relaxation; see docs/reference/models.md
  enabled: null        # null: for energies of relaxed crystals, unless the model gets real forces
  start: 0.0           # the share of the schedule that passes without them
  batch_atoms: 128
  max_atoms: 32        # the largest cell that is disturbed
  elemental_share: 0.25 # the least share of single-element cells among them
  stiffness: 3.0       # eV/Å², of a 2.5 Å bond
  floor: 3.0           # eV; every pair of neighbours gets this over its length squared, too
  bulk: 2.0            # eV/atom, of the spring on the logarithm of the volume
  rattle: 0.08         # Å
  shear: 0.03
  strain: 0.05         # of all three lattice vectors alike
  energy_weight: 0.1
  force_weight: 0.03
  virial_weight: 0.03
  max_force: 0.2       # eV/Å; a row that comes with a larger force is no minimum. null takes every row

forces:                # the loss on the data set's own frames, with data.frames=true
  energy_weight: 2.0   # of the error in eV/atom
  force_weight: 1.0    # eV/Å
  virial_weight: 0.3   # stress times volume, in eV/atom
  relative_weight: 0.0 # of the force's error over the frame's RMS force, which sees small forces
  hot_force: 3.0       # eV/Å; a frame counts 1 / √(1 + (its RMS force / this)²). null counts all alike

teacher:               # a second batch in each step, of frames from `eform label`
  shards: []           # their folders
  batch_atoms: 256
  repeats: {}          # how often an epoch takes the frames of a FOLDER or FOLDER/KIND, if not once
  held_out: 0.02       # the share that is kept for validation, by parent
  energy_weight: 0.3   # beside 1 for the data set's energies
  force_weight: 0.3
  virial_weight: 0.1
  relative_weight: 0.0
  hot_force: 1.0

sources: {}            # further frames, by name: +sources.NAME.path=FILE; see docs/how-to/sources.md

walls:                 # short-range repulsion: a further batch, of lone pairs that overlap
  pairs: 0
  weight: 0.05

replay:                # a further batch, labelled by init_from itself, so that fine-tuning forgets less
  enabled: null        # null: if init_from has learnt forces, and nothing else would keep them
  path: null           # structure files to disturb and label; null makes up simple crystals
  frames: 2000
  rattle: 0.2          # Å, at most; a few frames go 2.5 times as far
  batch_atoms: 128
  energy_weight: 0.5
  force_weight: 0.5
  virial_weight: 0.1
  relative_weight: 0.0
  hot_force: 1.0

hydra:
  help:
    template: |
      Train the network on one fold. The same command resumes a run that was stopped.

      Examples:
        eform train data=demo experiment=smoke run_dir=runs/try
        eform train -m fold=0,1,2,3,4 run_dir=runs/a
        eform train fold=0 data=file data.path=my.parquet
        eform train fold=0 network=custom network._target_=my_net.MyNet

      Groups (group=option):
      $APP_CONFIG_GROUPS
      Settings (key=value):
      $CONFIG
