# @package _global_
# The default for network=schnet: kgcnn's recipe for crystals. kgcnn made its Matbench submission.
data: {pooling: mean}
schedule: {length: 800, unit: epochs, warmup_steps: 0}
optimizer: {name: adamw, lr: 0.0005, weight_decay: 0.0, batch_crystals: 32}
springs: {enabled: false}
