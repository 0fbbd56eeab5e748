# @package _global_
# `medium` for the lowest score: five networks on every row, so without error bars.
defaults:
  - medium

members: 5
refit: true
