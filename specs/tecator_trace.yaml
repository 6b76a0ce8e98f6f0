# Water, fat and protein from one spectrum of 100 nearly collinear channels, through few directions.
data: {train: data/tecator.csv, holdout: 0.2}
features: {standardize: true}
outputs: {target: [water, fat, protein]}
loss: squared
regularizer: {type: trace, strength: 10}
