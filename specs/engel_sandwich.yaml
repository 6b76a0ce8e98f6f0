# Standard errors that hold although spending varies more as income rises.
data: {train: data/engel.csv}
outputs: {target: foodexp}
loss: squared
uncertainty: {type: standard_errors, covariance: sandwich, level: 0.95}
