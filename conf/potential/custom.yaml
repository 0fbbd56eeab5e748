# Any ASE calculator. Add its arguments as +potential.calculator.<key>=<value>.
name: ???
calculator:
  _target_: ???
