# Zero input in segmentation: is a gain the loss, or the probe's effect on BatchNorm?
# CamVid's 11 classes at half size: images/<split>, annotations/<split> and classes.txt.
name: camvid
task: segmentation
data:
  format: folder
  path: data/camvid
  void: 11
  size: [160, 224]      # of the training crops; scoring takes whole images
  unit: {pattern: '([^/_]+)_[^/]*$', frames: 450}    # 15 seconds of one video
model:
  name: resnet18.a1_in1k
  neck_width: 64
  head_width: 64
  freeze: [conv1, bn1, layer1]    # saves time on a CPU
train:
  epochs: 8
  validate_every: 8
  batch_size: 8
  optimizer: adamw
  lr: 4e-3
  weight_decay: 1e-4
  schedule: polynomial
  augment: {flip: true}
arms:
  zut: {zero_input: {}}
  probe: {zero_input: {alpha: 0}}
  separate:             # as the authors released it
    zero_input: {head_pass: separate, alpha: {low: 1e-2, high: 10, log: true}}
  separate-probe: {zero_input: {head_pass: separate, alpha: 0}}
  prior:
    zero_input: {target: position_prior, alpha: {low: 1e-2, high: 10, log: true}}
  dice: {dice: {}}
  weighted:
    class_weights: {power: {low: 0.1, high: 1}}
search: {trials: 6, metric: macc}    # the paper's metric; mIoU stands beside each verdict
confirm:
  seeds: 8
  margin: 0.01
  compare: [[zut, probe], [separate, separate-probe]]
