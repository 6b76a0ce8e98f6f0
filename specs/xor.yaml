# No line parts these generated classes, but a kernel of degree two does.
data: {train: data/generated_xor.csv, holdout: 0.25}
outputs: {target: signs}
kernel: {type: polynomial, degree: 2}
loss: hinge
regularizer: {type: l2, strength: 0.01}
