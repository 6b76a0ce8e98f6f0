# Parts of speech of generated sentences, from a CoNLL-U file.
data: {train: data/generated_sentences.conllu, holdout: 0.25}
features: {columns: [form], expand: [token, window]}
outputs: {type: sequence, target: upos}
loss: crf
regularizer: {type: elastic_net, strength: 0.2}
