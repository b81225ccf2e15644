# Long-tailed handwritten digits. They come with scikit-learn, so nothing is downloaded.
name: quickstart
task: classification
data:
  format: digits
  long_tail: {ratio: 20}
model: {name: small_cnn}
train: {epochs: 15, batch_size: 32}
arms:
  zut:
    zero_input: {}            # no settings: search alpha, the input type and the loss type
  adjusted:
    logit_adjust: {tau: 1.0}
  both:
    zero_input: {}
    logit_adjust: {tau: 1.0}
search: {trials: 12, metric: balanced_accuracy}
confirm:
  seeds: 5
  compare: [[both, adjusted]]   # does zero input add anything to logit adjustment?
