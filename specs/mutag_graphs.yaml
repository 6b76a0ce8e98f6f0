# Molecules, classed by the neighbourhoods of their atoms.
data: {train: data/mutag, holdout: 0.25}
outputs: {target: label}
kernel: {type: weisfeiler_lehman, iterations: 2}
loss: hinge
regularizer: {type: l2, strength: 10}
