# Least absolute deviations on Brownlee's stack loss data: a linear program.
data: {train: data/stackloss.csv}
outputs: {target: stack_loss}
loss: absolute
