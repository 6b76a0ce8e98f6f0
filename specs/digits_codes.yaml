# No target: handwritten digits as codes on a few learnt atoms. PCA, by the trace norm.
data: {train: data/digits.csv.gz, holdout: 0.25}
features: {exclude: [digit]}
outputs: {type: codes}
loss: squared
regularizer: {type: trace, strength: 150}
