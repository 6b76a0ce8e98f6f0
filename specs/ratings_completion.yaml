# Completes a matrix from (row, column, value) triples. The ratings are generated, not real.
data: {train: data/generated_ratings.csv.gz, holdout: 0.2}
outputs: {type: matrix, target: rating, row: user, column: film}
loss: squared
regularizer: {type: trace, strength: 5}
