_target_: cgcnn
cutoff: 8.0  # Å
max_neighbors: 12
layers: 3
width: 64
