"""What a model keeps of its uncertainty, and what that says of new rows.

`base` defines `UncertaintyModel`, which is a `PredictiveDistribution` or a `ConformalPredictor`. A
distribution may hold a `Posterior`, which gives each row's scores a distribution, and `Outcomes`,
which scatter around those scores. `saved` reads them all from a model file.
"""
