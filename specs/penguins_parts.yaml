# A folder of parts, whose folders' names give the column `island`. With the extra `[dask]`,
# `--set solve.engine=dask` has worker processes read and fit them, to the same optimum.
data: {train: data/penguins_parts, missing: median, holdout: 0.25}
features:
  - {columns: [bill_length_mm, bill_depth_mm, body_mass_g], standardize: true}
  - {columns: [island]}
outputs: {target: species}
loss: softmax
regularizer: l2
