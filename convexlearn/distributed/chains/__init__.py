"""A linear-chain CRF whose sequences stay with the workers."""
