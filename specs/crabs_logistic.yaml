# The sex of a crab from its species and five measurements, with probabilities.
data: {train: data/crabs.csv, holdout: 0.4}
features: {exclude: [index], standardize: true}
outputs: {target: sex}
loss: logistic
regularizer: {type: elastic_net, strength: 0.1, l1_ratio: 0.8}
