task: segmentation
data: {format: ade20k, size: 512, fit_within: [2048, 512]}
model: {name: resnet50c.gluon_in1k}
train:
  epochs: 10
  steps_per_epoch: 8000
  batch_size: 16
  optimizer: adamw
  lr: 1e-4
  weight_decay: 1e-4
  schedule: constant
  clip_norm: null
  loss_divisor: all_pixels
  augment: {scale: [0.5, 2], max_class_share: 0.75, flip: true, jitter: true}
arms:
  zut:
    zero_input: {alpha: 1, head_pass: separate}
  control:      # the probe's effect on the head's BatchNorm, without the loss
    zero_input: {alpha: 0, head_pass: separate}
  joint:
    zero_input: {alpha: 1, head_pass: joint}
search: {metric: macc}
confirm:
  compare: [[zut, control]]
