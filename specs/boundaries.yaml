# The discs' outlines, from steps in depth alone. The grid is planar, so perfect matching is exact.
data: {train: data/generated_images.csv.gz, holdout: 0.25}
features: []
outputs:
  {type: grid, target: part, group: image, row: row, column: column, pairs: cut,
   edge_features: [depth], edge_values: distance}
loss: {type: structured_hinge, mistakes: pairs}
regularizer: l2
