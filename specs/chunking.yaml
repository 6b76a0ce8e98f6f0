# Phrases of generated sentences as BIO tags. No I may start a phrase, and transitions see the tag.
data: {train: data/generated_sentences.conll, columns: [word, tag, chunk], holdout: 0.25}
features: {columns: [word], expand: [{type: token, prefixes: 0}, window]}
outputs: {type: sequence, target: chunk, forbid: bio, edge_features: [tag]}
loss: structured_hinge
regularizer: l2
