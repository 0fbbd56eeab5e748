# Parquet, Matbench's JSON layout, structure files, or a folder with id_prop.csv. See docs/how-to/own-data.md.
source: file
path: null
label: e_form    # the key or column of the target; null takes a frame's usual energy
unit: eV/atom    # any other, or a label like band_gap, makes a property; null does unless the label names an energy
scale: null      # of an energy: mp2019, mp2020, total or own; null is total if per_cell, else own
per_cell: null   # true divides each energy by its cell's atoms; null does so for frames and a label like `energy`
pooling: null    # of the atoms' values: mean, sum or learnt; null is mean for an energy, else learnt
task: mp_e_form  # Matbench's: or mp_gap, perovskites, log_gvrh, log_kvrh, dielectric, phonons, jdft2d, mp_is_metal
frames: false    # true learns from forces and stress too, and lets any label be missing
forces: null     # these four are keys of a frame; null takes the usual ones, and `none` leaves it out
stress: null
virial: null
group: null      # frames with one value of it stay on one side of every split; null also finds trajectories
pressure: null   # the key of a frame's pressure in GPa, if its energy is an enthalpy, E + PV
energy_unit: null  # of the files' numbers, such as hartree; null takes what a frame states, or else eV
forces_unit: null  # such as Ry/bohr; null likewise, or else eV/A
stress_unit: null  # such as GPa or kbar; null likewise, or else eV/A3
forces_sign: 1     # -1 if the files hold gradients
stress_sign: 1     # -1 if compression is positive, as in VASP and LAMMPS
stress_order: ase  # of the last three of six numbers: ase (yz xz xy), vasp (xy yz zx) or lammps (xy xz yz)
check_labels: true # stop where the labels' unit, sign or zero contradicts the starting model
rules: 2           # how files become rows, groups and splits; a stored run keeps the number that it began with
