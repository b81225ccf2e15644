# A GAN on 90% T-shirts and 10% bags, with a balanced reference a quarter of that size.
# Debian's dataset-fashion-mnist:  --set data.path=/usr/share/datasets/fashion-mnist
# To download it instead:          --set data.path=null
name: fashion-gan
task: generation
data:
  format: fashion_mnist
  path: data/fashion-mnist
  validation_per_class: 500
  bias:
    shares: {T-shirt/top: 0.9, Bag: 0.1}
    size: 5000
    reference: 0.25
model: {name: small_gan}
train:
  epochs: 4
  steps_per_epoch: 400
  batch_size: 64
  lr: 1e-3
arms:
  weighted:
    importance_weight: {flatten: 1.0}
confirm: {seeds: 5}
