# Sets of species that hold the true one 95% of the time, from a loss with no probabilities.
data: {train: data/penguins.csv, holdout: 0.25, missing: drop}
features: {columns: [bill_depth_mm, flipper_length_mm], standardize: true}
outputs: {target: species}
loss: multiclass_hinge
regularizer: l2
uncertainty: {type: conformal, level: 0.95}
