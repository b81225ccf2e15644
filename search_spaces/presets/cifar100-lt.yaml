task: classification
data:
  format: cifar100
  long_tail: {ratio: 100, head: 500}
  validation_per_class: 20
  mean: [0.4914, 0.4822, 0.4465]
  std: [0.2023, 0.1994, 0.2010]
model: {name: resnet32}
train:
  epochs: 200
  batch_size: 128
  lr: 0.1
  weight_decay: 2e-4
  warmup_epochs: 5
  schedule: step
  milestones: [160, 180]
  gamma: 0.01
  clip_norm: null
  augment: {shift: 4, flip: true}
arms:
  zut:
    zero_input:
      alpha: {low: 1e-3, high: 10, log: true}
  adjusted:
    logit_adjust: {tau: 1.0}
  both:
    zero_input:
      alpha: {low: 1e-3, high: 10, log: true}
    logit_adjust: {tau: 1.0}
search: {trials: 12, metric: balanced_accuracy}
confirm:
  compare: [[both, adjusted]]
