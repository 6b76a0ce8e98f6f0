# Fat content from a spectrum: a robust fit whose coefficients come in runs of equal values.
data: {train: data/tecator.csv, holdout: 0.2}
features: {exclude: [water, protein]}
outputs: {target: fat}
loss: {type: huber, delta: 2}
regularizer:
  - {type: total_variation, strength: 0.1}
  - {type: l1, strength: 0.01}
