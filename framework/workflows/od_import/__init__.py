"""An Object Detection API `pipeline.config` as a recipe."""
