"""The model as a pure function, the guarded step, evaluation, and the loop."""
