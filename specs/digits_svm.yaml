# Ten handwritten digits: Crammer and Singer's multiclass support vector machine, a QP.
data: {train: data/digits.csv.gz, holdout: 0.25}
outputs: {target: digit}
loss: multiclass_hinge
regularizer: {type: l2, strength: 100}
