"""Which records train, which are scored, and which the weights have seen."""
