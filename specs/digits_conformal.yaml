# Sets of digits that hold the true one 98% of the time, from a loss with no probabilities.
data: {train: data/digits.csv.gz, holdout: 0.25}
outputs: {target: digit, type: multiclass}
loss: squared
regularizer: {type: l2, strength: 100}
uncertainty: {type: conformal, level: 0.98}
