# A helmet's acceleration with error bands. The marginal likelihood sets noise, strength and width.
data: {train: data/mcycle.csv, holdout: 0.25}
outputs: {target: accel}
kernel: rbf
loss: squared
regularizer: l2
uncertainty: {type: gaussian_process, optimize: true}
