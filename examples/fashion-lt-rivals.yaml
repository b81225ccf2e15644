# The long-tail methods side by side, on the data and model of fashion-lt.yaml.
# Debian's dataset-fashion-mnist:  --set data.path=/usr/share/datasets/fashion-mnist
# To download it instead:          --set data.path=null
name: fashion-lt-rivals
task: classification
data:
  format: fashion_mnist
  path: data/fashion-mnist
  long_tail: {ratio: 100, head: 2000}
  validation_per_class: 200
model: {name: small_cnn}
train: {epochs: 10, batch_size: 128}
arms:
  zut: {zero_input: {}}
  adjusted: {logit_adjust: {}}
  weights: {class_weights: {}}
  resampled: {resample: {}}
  focal: {focal: {}}
  ldam-drw:
    ldam: {}
    class_weights: {kind: effective, start: 0.8}
  # These four correct the baseline's models, so they need no training of their own.
  posthoc: {posthoc_adjust: {}}
  probe: {probe_correct: {}}
  retrained: {retrain_head: {}}
  tau-norm: {tau_norm: {}}
search: {trials: 4, metric: balanced_accuracy}
confirm: {seeds: 5}
