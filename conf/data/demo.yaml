# The 789 elemental structures that matcalc ships, labelled by energy above each element's lowest.
defaults: [file, _self_]
source: demo
