_target_: schnet
cutoff: 5.0  # Å
layers: 4
width: 128
gaussians: 25
