"""One thin adapter for each outside conic solver. Each imports its library when it runs."""
