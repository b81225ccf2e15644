preset: prcc
arms:
  std:
    zero_input:
      loss: std
      alpha: {low: 1e-2, high: 10, log: true}
  mean:
    zero_input:
      loss: mean
      alpha: {low: 1e-2, high: 10, log: true}
  entropy:
    zero_input:
      loss: entropy
      alpha: {low: 1e-1, high: 100, log: true}
