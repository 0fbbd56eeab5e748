# @package _global_
# `default` for the lowest error: two networks, each trained half as long again.
defaults:
  - default

members: 2
schedule: {length: 120}
springs: {start: 0.0}
