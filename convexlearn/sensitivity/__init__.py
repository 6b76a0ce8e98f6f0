"""Sensitivity analysis: what the dual point of an optimal fit says.

Start at `analysis`, which assembles `result.duals` from the rows' dual coefficients (`examples`),
the constraints' shadow prices (`prices`) and the inactive features (`inactive`). A family takes
part through `HasDuals`. Nothing here makes a pass over the features.
"""
