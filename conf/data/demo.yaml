# Synthetic traffic lights, generated for whichever task the recipe has.
_target_: framework.sources.Demo
task: ${demo_task:${task._target_}}
range: [0, 255]
val_fraction: 0.2
