"""The restarted primal-dual method for large sparse problems, which factorises no design."""
