# @package _global_
# `small`, from a trained model, which is larger and has less to learn.
defaults:
  - small

members: 2
schedule: {length: 40}
optimizer: {lr: 0.002}
