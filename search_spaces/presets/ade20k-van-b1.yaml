preset: ade20k-resnet50
model:
  name: van_b1
  weights: hf-hub:Visual-Attention-Network/VAN-Small-original/van_small_811.pth.tar
  drop_path: 0.2
