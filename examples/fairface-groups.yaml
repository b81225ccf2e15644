# Gender from faces, audited by race: does any method narrow the gap beyond chance, and harm no group?
# FairFace at 32 px in grey, as train.parquet and validation.parquet with the columns image, gender and race.
name: fairface-groups
task: classification
data:
  format: parquet
  path: data/fairface
  label_column: gender
  group_column: race
  group_by_class: true          # 14 groups: each gender of each race
  validation_per_class: 4000    # half scores the trials, and the thresholds are fitted on the rest
model: {name: small_cnn}
train:
  epochs: 8
  optimizer: adamw
  lr: 4e-3
  warmup_epochs: 0.5
  validate_every: 8
  augment: {flip: true}
arms:
  penalty: {gap_penalty: {}}
  dro: {group_dro: {}}
  adversary: {adversary: {}}
  thresholds: {group_thresholds: {}}
  zut: {zero_input: {}}
search: {trials: 8, metric: equalised_odds_gap}
confirm: {seeds: 5, margin: 0.01}
