"""Hydra's side: from files and overrides to a plain mapping, which `framework.plan` then checks."""
