# Tenants' satisfaction in Copenhagen, by proportional odds. Each row stands for `Freq` households.
data: {train: data/copenhagen_housing.csv, weight: Freq}
formula: Sat ~ C(Infl, levels=['Low', 'Medium', 'High']) + C(Type, ref='Tower') + C(Cont, ref='Low')
outputs: {type: ordinal, levels: [Low, Medium, High]}
loss: ordinal
