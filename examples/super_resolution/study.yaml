# A task of your own: does asking a blank image to enlarge to a blank one help super-resolution?
# The images are generated. For your own:  --set data.format=folder --set data.path=photos --set data.size=64
name: super-resolution
task: enlarging.py:SuperResolution
data: {format: shapes}
train: {epochs: 10, batch_size: 16, optimizer: adam, lr: {low: 5e-4, high: 1e-2, log: true}, weight_decay: 0}
arms:
  blank:
    enlarging.py:BlankStaysBlank: {}
search: {trials: 4}
confirm: {seeds: 5, margin: 0.1}      # in decibels
