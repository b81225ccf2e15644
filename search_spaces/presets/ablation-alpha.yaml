preset: voc2007
arms:
  alpha-0:
    zero_input: {alpha: 0}
  alpha-1:
    zero_input: {alpha: 1}
  alpha-10:
    zero_input: {alpha: 10}
  alpha-100:
    zero_input: {alpha: 100}
  alpha-1000:
    zero_input: {alpha: 1000}
  alpha-2000:
    zero_input: {alpha: 2000}
