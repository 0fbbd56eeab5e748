format: 1
run_dir: runs/default
fold: 0
seed: 0
test: true
validation_rows: 3000
refit: false
init_from: null
symmetry: 0.01
data:
  source: file
  path: mp_e_form_rebuilt.parquet
  label: e_form
  unit: eV/atom
  scale: null
  per_cell: null
  pooling: null
  task: mp_e_form
  frames: false
  forces: null
  stress: null
  virial: null
  group: null
graph:
  neighbors: 20
  shell_width: 0.4
  max_radius: 8.0
model:
  blocks: 6
  width: 128
  edge_width: 48
  angle_channels: 8
  degree: 4
  cell_mean: true
schedule:
  length: 80.0
  unit: epochs
  warmup_steps: 50
  power: 1.5
optimizer:
  lr: 0.0025
  weight_decay: 0.08
  batch_nodes: 2048
  full_rate_nodes: 8
  adam_factor: 3.0
  whiten: true
  min_batches: 24
springs:
  enabled: true
  batch_atoms: 128
  max_atoms: 32
  elemental_share: 0.2
  stiffness: 3.0
  floor: 3.0
  bulk: 2.0
  rattle: 0.08
  shear: 0.03
  strain: 0.05
  energy_weight: 0.02
  force_weight: 0.008
  virial_weight: 0.008
  max_force: 0.2
  start: 0.5
trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: auto
  compile: true
  threads: 1
  workers: null
  validations: 10
  checkpoint_minutes: 2.0
  cuda_graphs: false
  engine: auto
members: 1
priors: true
forces:
  energy_weight: 2.0
  force_weight: 1.0
  virial_weight: 0.3
  hot_force: 3.0
teacher:
  shards: []
  batch_atoms: 256
  held_out: 0.02
  energy_weight: 0.3
  force_weight: 0.3
  virial_weight: 0.1
  hot_force: 1.0
replay:
  enabled: false
  path: null
  frames: 2000
  batch_atoms: 64
  energy_weight: 0.5
  force_weight: 0.25
  virial_weight: 0.1
  hot_force: 1.0
walls:
  pairs: 0
  weight: 0.05
loss:
  smooth: 0.5
  forgive: 8.0
teacher_sha256: null
data_sha256: 124c40b7627190c86d3fc5296ad7e5b1970e6099fcfa2a94be0ec6ebcd3ed5bf
init_from_sha256: null
