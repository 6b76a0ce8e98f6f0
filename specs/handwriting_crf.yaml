# Handwritten words, read letter by letter with a chain CRF, which gives each letter's probability.
data: {train: data/ocr_fold1.csv.gz, holdout: 0.25}
outputs: {type: sequence, target: letter, group: word, order: position}
intercept: true
loss: crf
regularizer: {type: l2, strength: 3}
