preset: ade20k-resnet50
model:
  name: van_b2
  weights: hf-hub:Visual-Attention-Network/VAN-Base-original/van_base_828.pth.tar
  drop_path: 0.2
train: {batch_size: 8}
