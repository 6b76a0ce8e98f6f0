# The sex of 11 penguins was not recorded. Completing the matrix of features and labels fills it in.
data: {train: data/penguins.csv, holdout: 0.5}
features: {exclude: [year], standardize: true}
outputs: {target: sex, transductive: true}
loss: logistic
regularizer: {type: trace, strength: 2}
