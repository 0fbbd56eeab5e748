# @package _global_
# More epochs for a model that relaxes, at a rate too low to undo what it has learnt.
init_from: ???
seed: 1  # other batches than the earlier stages had
schedule: {length: 4000, unit: steps}
optimizer: {lr: 0.0005, batch_nodes: 2048, full_rate_nodes: 8}
springs: {enabled: true}
trainer: {validations: 5}
