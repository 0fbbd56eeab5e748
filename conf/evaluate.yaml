defaults:
  - _self_
  - task: matbench
  - network: eform  # a model of your own class needs network._target_=<module.Class>
  - quiet_hydra

hydra:
  help:
    template: |
      Score the folds of a run and write the submission, rank elemental polymorphs, or score forces.

      Examples:
        eform evaluate task=matbench run_dir=runs/a
        eform evaluate task=ordering model=runs/a/fold_0 modes=[sp,hydro,full] out_dir=results/a
        eform evaluate task=forces model=runs/si data.path=test.extxyz out_dir=results/si
        eform evaluate task=ordering --help

      Groups (group=option):
      $APP_CONFIG_GROUPS
      Settings (key=value):
      $CONFIG
