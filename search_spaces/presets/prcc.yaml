task: reid
data: {format: prcc, size: [384, 192]}
model: {name: resnet50.tv_in1k, last_stride: 1}
train:
  epochs: 60
  batch_size: 64
  samples_per_identity: 8
  optimizer: adam
  lr: 3.5e-4
  weight_decay: 5e-4
  schedule: step
  milestones: [20, 40]
  clip_norm: null
  label_smoothing: 0.1
  cal_start: 25
  augment: {enlarge: 0.5, flip: true, erase: 0.5}
arms:
  zut:
    zero_input:
      alpha: {low: 1e-2, high: 10, log: true}
search: {trials: 12}
