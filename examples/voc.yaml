# A quick multi-label study on any folder in PASCAL VOC's layout. The preset voc2007 is the full-size one.
name: voc
task: multilabel
data:
  format: voc
  path: data/voc
  size: 112
  crop_share: 0.875
model: {name: resnet18.a1_in1k}
train:
  epochs: 8
  batch_size: 16
  optimizer: adamw
  lr: 1e-3
  augment: {resized_crop: 0.5, flip: true}
arms:
  zut:
    zero_input: {}
search: {trials: 6, metric: map}
confirm: {seeds: 5}
