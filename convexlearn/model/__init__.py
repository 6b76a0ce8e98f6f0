"""A fitted model: prediction, metrics, its summary and its file. It needs no solver."""
