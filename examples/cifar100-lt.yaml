# A short study on long-tailed CIFAR-100, as train, validation and test Parquet files.
name: cifar100-lt
task: classification
data:
  format: parquet
  path: data/cifar100-lt
model: {name: resnet8}
train:
  epochs: 4
  lr: 0.1
  weight_decay: 2e-4
  warmup_epochs: 0.5
  augment: {shift: 4, flip: true}
arms:
  zut:
    zero_input:
      alpha: {low: 1e-3, high: 1, log: true}
  adjusted:
    logit_adjust: {tau: 1.0}
search: {trials: 4}
confirm: {seeds: 5}
