# Which generated point became which, as a matching. Each row is a candidate link.
data: {train: data/generated_tracks.csv.gz, holdout: 0.25}
outputs: {type: matching, target: same, group: frame, row: before, column: after}
intercept: true
loss: structured_hinge
regularizer: {type: l2, strength: 0.1}
