# Your own single-element structures, in any layout that data=file reads.
source: file
path: ???
label: e_form  # the key or column that holds the energy, in eV/atom
