# Carbon dioxide at Mauna Loa: a slow trend, a yearly cycle that drifts, and irregularities.
data: {train: data/co2.csv, holdout: 0.2}
outputs: {target: co2}
kernel:
  type: sum
  kernels:
    - {type: rbf, gamma: 0.0002, scale: 2500}
    - type: product
      scale: 6
      kernels: [{type: periodic, period: 1, length_scale: 1.3}, {type: rbf, gamma: 0.00006}]
    - {type: matern, nu: 1.5, length_scale: 1.2, scale: 0.4}
loss: squared
regularizer: {type: l2, strength: 0.1}
