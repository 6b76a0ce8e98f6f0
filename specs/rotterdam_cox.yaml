# Survival after breast cancer surgery: a Cox model, with hazard ratios and their errors.
data: {train: data/rotterdam.csv}
formula: Surv(dtime, death) ~ age + nodes + grade + hormon + C(size, levels=['<=20', '20-50', '>50'])
loss: cox
