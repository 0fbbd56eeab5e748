# The 789 elemental structures that matcalc ships, labelled by energy above each element's lowest.
source: demo
path: null
