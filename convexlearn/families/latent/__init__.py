"""The way through for codes, clusters and transduction."""
