# @package _global_
# Teach a trained model to relax: experiment=relax init_from=<run folder>.
init_from: ???
schedule: {length: 6000, unit: steps}
optimizer: {lr: 0.001, batch_nodes: 512, full_rate_nodes: 8}
springs: {enabled: true}
trainer: {validations: 5}
