"""The proof: primal value, a feasible dual point and the gap. It imports no solver."""
