# Exam scores in London schools, predicted without a pupil's sex or intake band. The scores barely
# vary with sex, no band is off by more than 0.1 on average, and the result says what each costs.
data: {train: data/exam.csv.gz}
features: {columns: [standLRT, schavg, schgend, vr], standardize: true}
outputs: {target: normexam}
loss: {type: huber, delta: 1.5, reduction: mean}
regularizer: {type: l1, strength: 0.01}
constraints:
  - {type: covariance, column: sex, bound: 0.005}
  - {type: calibration, column: intake, bound: 0.1}
