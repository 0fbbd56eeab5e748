defaults:
  - _self_
  - task: matbench
  - quiet_hydra

hydra:
  help:
    template: |
      Score the folds of a run and write the submission, or rank elemental polymorphs.

      Examples:
        eform evaluate task=matbench run_dir=runs/a
        eform evaluate task=ordering model=runs/a/fold_0 modes=[sp,hydro,full] out_dir=results/a
        eform evaluate task=ordering --help

      Groups (group=option):
      $APP_CONFIG_GROUPS
      Settings (key=value):
      $CONFIG
