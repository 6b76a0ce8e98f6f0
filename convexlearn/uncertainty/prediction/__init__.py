"""How sure a model is."""
