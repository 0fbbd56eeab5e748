# @package _global_
# Runs keep their own records, so Hydra leaves no folders or log files of its own.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${oc.select:out_dir,${oc.select:run_dir,.}}/.hydra
    subdir: .
  job:
    chdir: false
  job_logging:
    formatters:
      simple:
        format: "%(message)s"
    handlers:
      console:
        stream: ext://sys.stderr
      file:
        delay: true  # it is never written to, and so never opened
    root:
      handlers: [console]
