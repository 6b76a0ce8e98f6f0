# Four generated labels that go together, with a weight for each pair.
data: {train: data/generated_labels.csv, holdout: 0.25}
outputs: {type: multilabel, target: [beach, sea, town, night]}
intercept: true
loss: crf
regularizer: l2
