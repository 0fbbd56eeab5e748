# Your own single-element structures, in any layout that data=file reads.
source: file
path: ???
label: e_form  # the key or column that holds the energy, in eV/atom
per_cell: null # true if it is a whole cell's, as ASE's `energy` is
