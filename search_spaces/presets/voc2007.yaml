task: multilabel
data: {format: voc, year: 2007, train_list: trainval, size: 224, crop_share: 0.875}
model: {name: resnet50.a1_in1k}
train:
  epochs: 20
  batch_size: 16
  optimizer: adamw
  lr: 1e-4
  weight_decay: 1e-4
  clip_norm: null
  augment: {resized_crop: 0.08, flip: true}
arms:
  zut:
    zero_input:
      alpha: {low: 1, high: 2000, log: true}
search: {trials: 12, metric: map}
