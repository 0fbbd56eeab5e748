# pip install chgnet
name: CHGNet
calculator:
  _target_: chgnet.model.dynamics.CHGNetCalculator
  use_device: ${device}
