# Three quantiles of a helmet's acceleration after a crash, as smooth curves that do not cross.
data: {train: data/mcycle.csv}
features: {columns: [times], expand: {type: spline, knots: 8}}
outputs: {target: accel}
loss: {type: quantile, tau: [0.1, 0.5, 0.9], noncrossing: true}
