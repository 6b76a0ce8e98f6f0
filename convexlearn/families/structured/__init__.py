"""The way through for a structured loss."""
