defaults:
  - _self_
  - quiet_hydra
  - data: matbench
  - potential: nequix
  - preset: null

out_dir: labels/default  # the same command resumes; run it several times at once for more cores
structures: []           # structure files or folders that are the parents, in the place of data
export: null             # a file that gets all frames as extended XYZ too
fold: 0                  # 0 to 4, or `all`: only this fold's training rows are parents
validation_rows: 3000    # held out as in training
frames: 50000            # disturbed frames; each parent adds one at rest
shard_frames: 2000       # an interruption loses the unfinished shard
max_atoms: 32            # of a parent
seed: 0
exclude: []              # structure files whose formulas no frame may newly make
extra_elements: []       # to use beside the data set's own, such as [He, Ar]
settled: 0.5             # the chance that a new crystal or defect takes another step to its minimum
student: null            # an eform model, which moves the atoms for the last four kinds of mix
student_starts: [small, small, medium, medium, substituted]  # the kinds that mix.student relaxes
note: ""                 # goes into each shard's record of the teacher
timeout: 600             # seconds for one frame
model: null              # for potential=eform
device: cpu

parents:
  source: data           # its training rows; or elements, in simple crystals; or molecules
  frames: 3              # disturbed frames each time that a parent is drawn
  cheap_atoms: 5         # larger parents are drawn less often, as they cost more
  rarity: 0.35           # how far rare pairs of elements are favoured; 0 follows the data set
  softness: 0.0          # 0 to 3: how far crystals with much room for each atom are favoured
  layered: false         # take only rows with layers
  lattices: []           # for source=elements, such as [fcc, bcc, hcp]; empty for all fourteen

mix:                     # shares of the kinds of frame
  small: 0.25
  medium: 0.24
  hot: 0.21
  close: 0.025
  substituted: 0.18
  vacancy: 0.03
  surface: 0.04
  dimer: 0.025
  phonon: 0.0
  scaled: 0.0
  interstitial: 0.0
  layered: 0.0
  adsorbate: 0.0
  molecule: 0.0
  student: 0.0
  analogue: 0.0
  search: 0.0
  liquid: 0.0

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
