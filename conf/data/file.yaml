# Parquet, Matbench's JSON layout, extxyz, or a folder with id_prop.csv.
source: file
path: null
label: e_form  # the key of an extxyz frame that holds the target, in eV/atom
