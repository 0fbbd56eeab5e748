name: eform
calculator:
  _target_: eform.Calculator
  model: ${model}
  device: ${device}
