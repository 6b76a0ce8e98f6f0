"""R's model formulas: from text to a tree, to terms, to a spec's keys. Nothing is evaluated."""
