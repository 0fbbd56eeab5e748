# @package _global_
# Half an hour on one or two cores, all spent on energies. `experiment=relax` then teaches it to relax.
schedule: {length: 30, unit: minutes}
optimizer: {batch_nodes: 2048, full_rate_nodes: 8}
springs: {enabled: false}
trainer: {validations: 5}
