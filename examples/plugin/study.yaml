name: plugin
task: classification
data:
  format: digits
  long_tail: {ratio: 20}
train: {epochs: 15, batch_size: 32}
arms:
  humble:
    confidence_penalty.py:ConfidencePenalty: {}
search: {trials: 6}
