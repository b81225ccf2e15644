preset: celeba-90
data:
  bias: {celeba: multi}
