# Visits to the doctor in the RAND Health Insurance Experiment.
data: {train: data/randhie.csv.gz}
outputs: {target: mdvis}
loss: poisson
