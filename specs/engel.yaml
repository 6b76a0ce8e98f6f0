# What the top tenth of households spend on food, given their income.
data: {train: data/engel.csv}
outputs: {target: foodexp}
loss: {type: quantile, tau: 0.9}
