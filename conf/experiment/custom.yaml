# @package _global_
# The default for a network of your own: AdamW on the absolute error, with energies alone.
schedule: {length: 100, unit: epochs, warmup_steps: 100}
optimizer: {name: adamw, lr: 0.002, weight_decay: 0.01, batch_crystals: 64, min_batches: 24}
springs: {enabled: false}
