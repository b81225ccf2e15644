preset: prcc
data: {format: ccvid, size: [256, 128], clip_frames: 8, clip_stride: 4}
model: {pooling: max}
train:
  epochs: 150
  batch_size: 32
  samples_per_identity: 4
  milestones: [40, 80, 120]
  label_smoothing: 0
  cal_start: 50
  augment: {enlarge: 0, erase: 0}
