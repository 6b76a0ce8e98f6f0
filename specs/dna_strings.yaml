# Generated DNA, classed by the substrings and the subsequences that two strings share.
data: {train: data/generated_dna.csv, holdout: 0.25}
outputs: {target: kind}
kernel:
  type: multiple
  columns: [sequence]
  kernels:
    - {type: spectrum, length: 2, normalize: true}
    - {type: spectrum, length: 6, normalize: true}
    - {type: subsequence, length: 5, decay: 0.4, normalize: true}
loss: hinge
regularizer: {type: l2, strength: 0.5}
