preset: ade20k-resnet50
model:
  name: van_b0
  weights: hf-hub:Visual-Attention-Network/VAN-Tiny-original/van_tiny_754.pth.tar
  drop_path: 0.2
