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
