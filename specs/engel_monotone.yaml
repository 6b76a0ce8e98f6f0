# Median spending on food as a curve that never falls as income rises.
data: {train: data/engel.csv}
features: {columns: [income], expand: spline}
outputs: {target: foodexp}
loss: absolute
constraints: {type: monotone, column: income, direction: increasing}
