# Boosting, proved optimal over all of the eleven thousand or so decision stumps.
data: {train: data/breast_cancer.csv, holdout: 0.25}
features: {expand: stumps}
outputs: {target: diagnosis}
loss: logistic
regularizer: {type: l1, strength: 4}
