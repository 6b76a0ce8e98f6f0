# Robust PCA: the measurements as a matrix of low rank, plus errors that may be large in few cells.
data: {train: data/breast_cancer.csv}
features: {exclude: [diagnosis], standardize: true}
outputs: {type: codes}
loss: absolute
regularizer: {type: trace, strength: 36}
