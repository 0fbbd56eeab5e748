# @package _global_
# Teach a trained model to relax: experiment=relax init_from=<run folder>.
init_from: ???
schedule: {length: 16000, unit: steps}
optimizer: {lr: 0.0012, full_rate_nodes: 8}
springs: {enabled: true}
trainer: {validations: 5}
