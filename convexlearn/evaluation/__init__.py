"""A model's metrics, on the rows of its fit or on others."""
