# A gamma distribution of each household's spending on food, and its median as the prediction.
data: {train: data/engel.csv, holdout: 0.25}
features: {columns: [income], expand: {type: spline, knots: 2}}
outputs: {target: foodexp}
loss: gamma
uncertainty: {type: predictive, predictor: median}
