# A crab's sex, with probabilities that allow for what the rows leave unknown about the weights.
data: {train: data/crabs.csv, holdout: 0.25}
features: [FL, RW, CL, CW, BD]
outputs: {target: sex}
loss: logistic
regularizer: l2
uncertainty: laplace
