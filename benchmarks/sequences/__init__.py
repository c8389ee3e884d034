"""Random small data sets, driven through sequences of commands."""
