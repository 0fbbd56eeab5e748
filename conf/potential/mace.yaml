# pip install mace-torch; it downloads its weights on first use.
name: MACE-MP-0
calculator:
  _target_: mace.calculators.mace_mp
  model: medium
  device: ${device}
  default_dtype: float64
