# Hourly bicycle hires. The group lasso keeps or drops each categorical column whole,
# and the constraint says that wind and humidity never add riders.
data: {train: data/bikeshare.csv.gz, holdout: 0.2}
features:
  - {columns: [mnth, hr, weekday, weathersit], categorical: true}
  - {columns: [workingday, temp, hum, windspeed], standardize: true}
outputs: {target: bikers}
loss: {type: poisson, reduction: mean}
regularizer: {type: group_l2, strength: 1}
constraints:
  - {type: bounds, upper: 0, features: [hum, windspeed]}
