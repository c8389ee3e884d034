"""A run's best weights as a file that needs no Interlock."""
