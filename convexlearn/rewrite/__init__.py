"""Pure rules from problem to problem, each with its way back, and the lowering to cones."""
