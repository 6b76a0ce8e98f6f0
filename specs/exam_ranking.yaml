# Ranking the pupils within each school by their exam scores, with whole schools held out.
data: {train: data/exam.csv.gz, holdout: 0.25}
outputs: {target: normexam, group: school}
features: [standLRT, sex, intake]
loss: pairwise
regularizer: l2
