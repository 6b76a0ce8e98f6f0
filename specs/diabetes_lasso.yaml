# The lasso on standardised features. Some coefficients are exactly zero.
data: {train: data/diabetes.csv, holdout: 0.25}
features: {standardize: true}
outputs: {target: progression}
loss: {type: squared, reduction: mean}
regularizer: {type: l1, strength: 3}
