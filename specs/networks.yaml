# Clubs in generated networks with loops, through the LP relaxation.
data: {train: data/generated_networks.csv, holdout: 0.25}
outputs: {type: graph, target: club, group: network, id: person, neighbours: knows}
loss: structured_hinge
regularizer: l2
