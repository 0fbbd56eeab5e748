blocks: 4
width: 160         # features of an atom
edge_width: 64
angle_channels: 8
degree: 4          # of the Legendre polynomials of bond angles
