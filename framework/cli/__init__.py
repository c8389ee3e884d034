"""The `train` and `interlock` commands."""
