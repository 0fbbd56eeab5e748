# @package _global_
# Any property of a few hundred to some thousands of crystals: small networks, averaged.
# With init_from, `small_tuned` takes its place.
members: 5
priors: true
refit: true  # rows are scarce; refit=false holds some out, for a validation score and error bars
data: {unit: null}
graph: {neighbors: 12}
model: {blocks: 3, width: 96, edge_width: 32, degree: 3}
schedule: {length: 130, unit: epochs}
optimizer: {lr: 0.008, weight_decay: 0.03, batch_nodes: 384}
springs: {enabled: false}
trainer: {validations: 5, compile: false, precision: fp32}
