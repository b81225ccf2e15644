preset: ade20k-resnet50
model: {name: poolformer_s12.sail_in1k, freeze: [stem]}
