"""Problems with no target, or with missing ones: reconstructions and clusterings."""
