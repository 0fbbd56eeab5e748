# @package _global_
# The default for network=cgcnn. The loss and the batches are those of its Matbench submission, and
# the rate is that of its authors' code. A falling rate takes the place of early stopping.
data: {pooling: mean}
schedule: {length: 150, unit: epochs, warmup_steps: 20}
optimizer: {name: adamw, lr: 0.01, weight_decay: 0.0, batch_crystals: 128}
loss: {squared: true}
springs: {enabled: false}
