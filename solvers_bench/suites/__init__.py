"""The suites, each with its report."""
