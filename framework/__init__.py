"""Interlock: declarative training for TensorFlow vision models."""
