# k-means by its semidefinite relaxation, with a bound on how much better any clustering could be.
data: {train: data/penguins.csv, missing: mean}
features:
  columns: [bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g]
  standardize: true
outputs: {type: clusters, count: 3}
loss: squared
