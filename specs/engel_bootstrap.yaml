# Intervals for a median regression, from refits on resampled households.
data: {train: data/engel.csv}
outputs: {target: foodexp}
loss: absolute
uncertainty: {type: bootstrap, resamples: 200}
