defaults:
  - settings  # input, train, eval, guard and the rest, with the defaults of their dataclasses
  - data: demo
  - validate: standard
  - augment: none
  - model: ssd
  - task: detection
  - optimizer: adamw
  - callbacks: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

hydra:
  output_subdir: null  # a run saves its own config, resolved
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}-sweep
  help:
    template: |
      Train a vision model: plan, scan the data, train, evaluate, report.

        train +recipe=ssd_mobilenet                           a generated demo
        train +recipe=ssd_mobilenet data=voc data.root=DIR    your own data
        train -m +recipe=ssd_mobilenet seed=1,2,3             a sweep
        train -m --from RUN --step 500 augment=none,strong    a sweep from one step of a run

      Choose from these groups with GROUP=NAME:

      $APP_CONFIG_GROUPS
      Change any setting with KEY=VALUE:

      $CONFIG
      `interlock --help` lists the other commands, and `train --hydra-help` Hydra's flags.
