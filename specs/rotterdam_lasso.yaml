# A sparse Cox model, in which age and the treatments are never penalised.
data: {train: data/rotterdam.csv, holdout: 0.25}
formula: >
  Surv(dtime, death) ~ age + hormon + chemo + strata(meno) + C(size, levels=['<=20', '20-50', '>50'])
  + standardize(grade + year + nodes + log1p(nodes) + pgr + log1p(pgr) + er + log1p(er))
loss: cox
regularizer: {type: l1, strength: auto, features: [size, grade, year, nodes, pgr, er]}
tune: {folds: 5, rule: one_se}
