preset: celeba-90
data:
  bias: {celeba: 0.8}
