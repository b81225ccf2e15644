# Pullovers against coats, where the colour gives away the class in 95% of training and in half of the test images.
# Debian's dataset-fashion-mnist:  --set data.path=/usr/share/datasets/fashion-mnist
# To download it instead:          --set data.path=null
name: fashion-shortcut
task: classification
data:
  format: fashion_mnist
  path: data/fashion-mnist
  classes: [Pullover, Coat]
  long_tail: {ratio: 1, head: 2000}     # 2,000 of each
  shortcut: {strength: 0.95}
model: {name: small_cnn}
train: {epochs: 5, batch_size: 128}
arms:
  zut:
    zero_input: {}
  dro:
    group_dro: {}
  jtt:
    jtt: {}
  dfr:
    dfr: {}
  afr:
    afr: {}
  lff:
    lff: {}
search: {trials: 6, metric: worst_group_accuracy}
confirm: {seeds: 5}
