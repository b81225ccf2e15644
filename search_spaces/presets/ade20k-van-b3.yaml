preset: ade20k-resnet50
model:
  name: van_b3
  weights: hf-hub:Visual-Attention-Network/VAN-Large-original/van_large_839.pth.tar
  drop_path: 0.3
train: {batch_size: 8}
