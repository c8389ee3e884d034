"""How each kind of label is held against the model's predictions, for `interlock audit`."""
