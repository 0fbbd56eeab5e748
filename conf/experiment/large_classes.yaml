# @package _global_
# `large` for labels that are true or false, which have less to teach than a number.
defaults:
  - large

schedule: {length: 30}
