# The official file of data.task, downloaded once; or a local copy of it, at data.path.
defaults: [file, _self_]
source: matbench
