# Fashion-MNIST cut to a long tail: 2,000 T-shirts down to 20 ankle boots.
# Debian's dataset-fashion-mnist:  --set data.path=/usr/share/datasets/fashion-mnist
# To download it instead:          --set data.path=null
name: fashion-lt
task: classification
data:
  format: fashion_mnist
  path: data/fashion-mnist
  long_tail: {ratio: 100, head: 2000}
  validation_per_class: 200
model: {name: small_cnn}
train: {epochs: 10, batch_size: 128}
arms:
  zut:
    zero_input: {}
  adjusted:
    logit_adjust: {tau: 1.0}
search: {trials: 24, metric: balanced_accuracy}
confirm: {seeds: 5}
