name: shapes
data:
  train: data
target: label
features:
  - {column: image, type: image, flip: horizontal}
model: {type: cnn}
train: {epochs: 10}
evaluate:
  gates: [{metric: accuracy, min: 0.9}]
