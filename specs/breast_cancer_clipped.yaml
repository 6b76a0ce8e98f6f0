# A support vector machine on which no misdiagnosed row can cost more than 2.
data: {train: data/breast_cancer.csv, holdout: 0.25}
features: {columns: [mean_radius, mean_texture, mean_smoothness, mean_concavity], standardize: true}
outputs: {target: diagnosis}
loss: {type: relaxed_clipping, base: hinge, cap: 2}
regularizer: {type: l2, strength: 10}
