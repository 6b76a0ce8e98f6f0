# Five quantiles of food expenditure at once, kept in order.
data: {train: data/engel.csv}
outputs: {target: foodexp}
loss: {type: quantile, tau: [0.1, 0.25, 0.5, 0.75, 0.9], noncrossing: true}
