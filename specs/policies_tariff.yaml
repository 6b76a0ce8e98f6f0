# A claim frequency tariff on generated policies: age bands that fuse, and a rate that never falls with the car's value.
data: {train: data/generated_policies.csv.gz, exposure: years, holdout: 0.25}
outputs: {target: claims}
features:
  - {columns: age, expand: {type: bins, edges: [21, 25, 30, 35, 40, 50, 60, 70, 75]}, reference: 45}
  - {columns: car_value, expand: {type: bins, edges: [8, 12, 16, 20, 25, 30, 40]}}
  - {columns: area}
loss: poisson
regularizer: {type: total_variation, features: age, strength: 15}
constraints: {type: monotone, column: car_value}
