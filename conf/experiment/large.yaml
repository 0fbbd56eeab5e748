# @package _global_
# Any property of some tens of thousands of crystals or more: the default recipe, without relaxation.
defaults:
  - default

data: {unit: null}
springs: {enabled: false}
