"""The certificates of reconstructions and clusterings."""
