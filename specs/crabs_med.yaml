# Maximum entropy discrimination on 80 crabs, tested on 120. It has a posterior over the weights.
data: {train: data/crabs.csv, holdout: 0.6}
features: [FL, RW, CL, CW, BD]
outputs: {target: sex}
loss: {type: med, c: 5}
regularizer: l2
