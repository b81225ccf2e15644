preset: prcc
arms:
  zero:
    zero_input:
      input: zero
      alpha: {low: 1e-2, high: 10, log: true}
  one:
    zero_input:
      input: one
      alpha: {low: 1e-2, high: 10, log: true}
  mean:
    zero_input:
      input: mean
      alpha: {low: 1e-2, high: 10, log: true}
  random:
    zero_input:
      input: random
      alpha: {low: 1e-2, high: 10, log: true}
