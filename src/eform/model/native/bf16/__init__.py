"""The network with each block fused into one kernel, for training on CPUs that have bf16."""
