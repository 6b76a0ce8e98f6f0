# Class probabilities from only some of the pixels, the same ones for every digit.
data: {train: data/digits.csv.gz, holdout: 0.25}
features: {standardize: true}
outputs: {target: digit, class_weight: balanced}
loss: softmax
regularizer: {type: l21, strength: 15}
