# A regression for each of 65 schools, on its own pupils. The trace norm makes them share structure.
data: {train: data/exam.csv.gz, holdout: 0.25}
features: [standLRT, sex, intake]
outputs: {target: normexam, task: school}
loss: squared
regularizer: {type: trace, strength: 25}
