"""Sets of structured outputs, each with its inference and its conic description."""
