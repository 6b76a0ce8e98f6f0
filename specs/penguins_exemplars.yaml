# Clusters around exemplar birds under the Itakura-Saito divergence, which compares ratios of sizes.
data: {train: data/penguins.csv, missing: mean}
features: [bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g]
outputs: {type: clusters, count: 3}
loss: gamma
