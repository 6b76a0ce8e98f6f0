# Ten classes from a few shared directions: a hinge loss under the trace norm, an SDP.
data: {train: data/digits.csv.gz, holdout: 0.25}
features: {standardize: true}
outputs: {target: digit}
loss: multiclass_hinge
regularizer: {type: trace, strength: 150}
