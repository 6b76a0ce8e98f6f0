# The same tags, with each word joined to its head in the dependency tree instead of its neighbour.
data: {train: data/generated_sentences.conllu, holdout: 0.25}
features: {columns: [form], expand: token}
outputs: {type: tree, target: upos, id: id, parent: head}
loss: structured_hinge
regularizer: l2
