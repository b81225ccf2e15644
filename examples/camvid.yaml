# CamVid's 11 classes at half size: images/<split>, annotations/<split> and classes.txt.
name: camvid
task: segmentation
data:
  format: folder
  path: data/camvid
  void: 11
  size: [160, 192]      # of the training crops; evaluation takes whole images
model:
  name: resnet18.a1_in1k
  neck_width: 64
  head_width: 64
  freeze: [conv1, bn1, layer1]    # saves time on a CPU
train:
  epochs: 4
  batch_size: 4
  optimizer: adamw
  lr: 1e-3
  weight_decay: 1e-4
  schedule: polynomial
  augment: {flip: true}
arms:
  zut:
    zero_input:
      alpha: {low: 1e-2, high: 10, log: true}
search: {trials: 2, metric: miou}
confirm: {seeds: 5}
