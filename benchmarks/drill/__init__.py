"""The cases of the fault drill, which `benchmarks.faults` runs."""
