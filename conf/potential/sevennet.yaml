# pip install sevenn
name: SevenNet-0
calculator:
  _target_: sevenn.calculator.SevenNetCalculator
  model: 7net-0
  device: ${device}
