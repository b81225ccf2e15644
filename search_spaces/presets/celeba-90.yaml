task: generation
data:
  format: celeba
  size: 64
  crop_share: 0.7865      # the middle 140 of 178 pixels
  bias: {celeba: 0.9, reference: 0.25}    # the paper's reference sizes are 0.1, 0.25, 0.5 and 1
model: {name: biggan}
train:
  epochs: 150
  batch_size: 128
  lr: 2e-4
  discriminator_steps: 4
  average_decay: 0.9999
  average_start: 1000
  select: best
  scoring: {samples: 10000, attribute_classifier: resnet18, epochs: 10, fid: true}
arms:
  weighted:
    importance_weight: {classifier: resnet18, epochs: 10, lr: 1e-4, batch_size: 100}
  reference-only:
    reference_only: {}
  conditional:
    conditional: {}
  oracle:
    oracle_weight: {}
