"""Reading the dual point of an optimal fit. Nothing here makes a pass over the features."""
