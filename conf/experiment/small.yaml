# @package _global_
# Any property of a few hundred to some thousands of crystals: small networks, averaged.
members: 4
refit: true  # rows are scarce; refit=false holds some out, for a validation score and error bars
data: {unit: null}
graph: {neighbors: 16}
model: {blocks: 3, width: 64, edge_width: 32}
schedule: {length: 150, unit: epochs}
optimizer: {lr: 0.005, weight_decay: 0.1, batch_nodes: 192}
springs: {enabled: false}
trainer: {validations: 5, compile: false, precision: fp32}
