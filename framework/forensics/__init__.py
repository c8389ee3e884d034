"""Finding out what caused a fault, by replaying it with heavy instruments."""
