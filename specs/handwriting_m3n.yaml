# The same words with a max-margin Markov network. The Laplace prior shrinks its weights, and gives
# them a posterior; `l2` in its place is the plain network.
data: {train: data/ocr_fold1.csv.gz, holdout: 0.25}
outputs: {type: sequence, target: letter, group: word, order: position}
loss: structured_hinge
regularizer: {type: relative_entropy, prior: laplace, strength: 60}
