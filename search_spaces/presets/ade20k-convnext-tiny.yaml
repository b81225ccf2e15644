preset: ade20k-resnet50
model: {name: convnext_tiny.fb_in1k, drop_path: 0.4, options: {ls_init_value: 1.0}}
arms:
  zut:
    zero_input: {alpha: 0.1, head_pass: separate}
  control:
    zero_input: {alpha: 0, head_pass: separate}
  joint:
    zero_input: {alpha: 0.1, head_pass: joint}
