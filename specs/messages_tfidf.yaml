# Generated messages, classed by their words and pairs of words.
data: {train: data/generated_messages.csv, holdout: 0.25}
features: {columns: [message], expand: {type: text, ngrams: 2, weighting: tfidf}}
outputs: {target: kind}
loss: logistic
regularizer: {type: l2, strength: 0.1}
