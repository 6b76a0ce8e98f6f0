# Species from measurements with gaps. Cross-validation chooses the strength.
data: {train: data/penguins.csv, holdout: 0.25, missing: median}
features: {exclude: [year], standardize: true}
outputs: {target: species}
loss: softmax
regularizer: {type: l2, strength: auto}
tune: {folds: 5, rule: one_se}
