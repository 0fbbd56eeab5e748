# The official file, downloaded once.
source: matbench
path: null
