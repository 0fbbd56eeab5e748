# @package _global_
# Any property of a few hundred to some thousands of crystals: small networks, averaged.
# A model from init_from is larger and has less to learn, so it takes the second of two values.
members: ${new_or_tuned:5,2}
priors: true
refit: true  # rows are scarce; refit=false holds some out, for a validation score and error bars
data: {unit: null}
graph: {neighbors: 12}
model: {blocks: 3, width: 96, edge_width: 32, degree: 3}
schedule:
  length: ${new_or_tuned:130,40}
  unit: epochs
optimizer:
  lr: ${new_or_tuned:0.008,0.002}
  weight_decay: 0.03
  batch_nodes: 384
springs: {enabled: false}
trainer: {validations: 5, compile: false, precision: fp32}
