# The Bayesian lasso: draws from the posterior whose mode is the lasso's fit.
data: {train: data/diabetes.csv, holdout: 0.25}
features: {standardize: true}
outputs: {target: progression}
loss: squared
regularizer: {type: l1, strength: 300}
uncertainty: mcmc
