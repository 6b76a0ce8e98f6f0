# A linear classifier trained for its F1 score.
data: {train: data/breast_cancer.csv, holdout: 0.25}
features: {standardize: true}
outputs: {target: diagnosis}
loss: f_measure
regularizer: {type: l2, strength: 1000}
