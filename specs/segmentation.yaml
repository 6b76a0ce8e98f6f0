# Discs in generated noisy images. Neighbours are drawn to agree, so minimum cuts are exact.
data: {train: data/generated_images.csv.gz, holdout: 0.25}
features: [grey]
outputs:
  {type: grid, target: part, group: image, row: row, column: column, pairs: associative,
   edge_features: [grey], edge_values: similarity}
intercept: true
loss: structured_hinge
regularizer: l2
