"""The guard's client in our own loop: it knows records, stages and our step."""
