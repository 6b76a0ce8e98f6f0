"""The validated spec. YAML, dicts and the DSL all build the same object."""
