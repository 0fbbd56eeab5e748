# @package _global_
defaults:
  - /data: file
  - /potential: eform
  - _self_

task_name: forces
model: null        # for potential=eform: a name, a model file or a run folder
device: cpu
out_dir: results/forces
data:              # frames are read as experiment=forces reads them: conf/data/file.yaml has each setting
  path: ???        # a file or a folder
  label: null
  frames: true
