# Brownlee's stack loss data with the squared loss capped, which sets its four known outliers aside.
data: {train: data/stackloss.csv}
features: {standardize: true}
outputs: {target: stack_loss}
loss: {type: relaxed_clipping, base: squared, cap: 4}
regularizer: {type: l2, strength: 0.1}
