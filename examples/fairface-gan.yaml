# A GAN on faces of which 90% are female, with a balanced reference a quarter of that size.
# FairFace at 32 px in grey, as train.parquet and validation.parquet with the columns image and gender.
name: fairface-gan
task: generation
data:
  format: parquet
  path: data/fairface
  label_column: gender
  validation_per_class: 1000
  bias:
    shares: {Female: 0.9, Male: 0.1}
    size: 16000
    reference: 0.25
model: {name: small_gan, width: 32}
train:
  epochs: 4
  steps_per_epoch: 750
  validate_every: 4
  lr: 1e-3
  augment: {flip: true}
  scoring: {samples: 5000, epochs: 12, augment: {shift: 2, flip: true}}
arms:                   # the baseline has equal weights
  weighted:
    importance_weight: {flatten: 1, folds: 5, epochs: 12, augment: {shift: 2, flip: true}}
  reference: {reference_only: {}}
  conditional: {conditional: {}}
  fair-tl: {fair_tl: {start: 0.75}}
  oracle: {oracle_weight: {}}
confirm: {seeds: 5, margin: 0.05}
