# A sparse additive model: a curve for each column, and whole curves dropped.
data: {train: data/diabetes.csv, holdout: 0.25}
features: {expand: {type: spline, knots: 2}}
outputs: {target: progression}
loss: {type: huber, delta: 100}
regularizer: {type: group_l2, strength: 700}
