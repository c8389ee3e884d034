"""Devices, workers and TensorFlow's process-wide state."""
