# Omniglot characters on coloured backgrounds, in VC-Clothes' layout: a character is an identity, a colour an outfit.
name: omniglot-clothes
task: reid
data:
  format: vc_clothes
  path: data/omniglot-clothes
model:
  name: small_cnn
  options: {widths: [16, 32, 64, 128]}
train:
  epochs: 25
  batch_size: 64
  samples_per_identity: 4
  lr: 3e-3
  triplet_weight: 1
  augment: {shift: 2}   # no flips: a mirrored character is another character
arms:
  zut:
    zero_input: {}
search: {trials: 6, metric: rank1_clothes_changing}
confirm: {seeds: 5}
