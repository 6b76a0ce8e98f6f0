# Phrase trees of generated sentences, under the grammar of the training trees.
data: {train: data/generated_sentences.tree, holdout: 0.25, longest: 12}
features: {columns: [word, tag], expand: window}
outputs: {type: parse, target: tree}
loss: structured_hinge
regularizer: {type: l2, strength: 5}
