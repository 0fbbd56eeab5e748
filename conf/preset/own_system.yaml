# @package _global_
# Frames of your own structures, labelled by an eform model, for `eform train experiment=fast`.
defaults:
  - override /potential: eform

structures: ???
model: universal
student: ${model}
export: ${out_dir}/frames.extxyz
frames: 4000
max_atoms: 200
student_starts: [medium, vacancy, surface]
parents: {cheap_atoms: 200, rarity: 0.0}
mix:
  small: 0.08
  medium: 0.15
  hot: 0.15
  close: 0.03
  substituted: 0.0
  vacancy: 0.05
  surface: 0.08
  dimer: 0.02
  phonon: 0.08
  scaled: 0.04
  layered: 0.03
  student: 0.04
  liquid: 0.25
