# A real long tail: 17 kinds of clothes, from 1,011 T-shirts to 23 blouses, on a frozen DINOv2.
# The data is github.com/alexeygrigorev/clothing-dataset. The model needs the `transformers` extra.
name: clothing-dinov2
task: classification
data:
  format: table
  path: data/clothing/images.csv
  unit: sender_id       # the photographer, whose backgrounds would otherwise give the class away
  exclude: {label: [Not sure, Other, Skip]}
model: {name: facebook/dinov2-small, freeze: backbone}
train:
  epochs: 20
  optimizer: adamw
  lr: {low: 1e-4, high: 3e-2, log: true}    # searched in every arm, the baseline too
arms:
  zut: {zero_input: {}}
  adjusted: {logit_adjust: {}}
  posthoc: {posthoc_adjust: {}}
  weighted: {class_weights: {}}
  resampled: {resample: {}}
  ldam: {ldam: {}}
search: {trials: 24, metric: balanced_accuracy}
confirm: {seeds: 10, margin: 0.01}
