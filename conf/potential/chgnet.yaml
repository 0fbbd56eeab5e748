# pip install chgnet
name: CHGNet
scale: mp2020  # it learnt corrected energies
calculator:
  _target_: chgnet.model.dynamics.CHGNetCalculator
  use_device: ${device}
