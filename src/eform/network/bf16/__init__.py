"""The bf16 kernel for training on energies."""
