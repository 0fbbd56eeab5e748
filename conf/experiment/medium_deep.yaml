# @package _global_
# `medium` with deeper networks and a loss that forgives more. It was tuned on bulk moduli.
defaults:
  - medium

graph: {neighbors: 20}
model: {blocks: 6}
optimizer: {lr: 0.012}
loss: {smooth: 0.1, forgive: 3.0}
