# A linear support vector machine with C = 1/strength.
data: {train: data/breast_cancer.csv, holdout: 0.25}
features: {standardize: true}
outputs: {target: diagnosis, positive: malignant}
loss: hinge
regularizer: {type: l2, strength: 10}
