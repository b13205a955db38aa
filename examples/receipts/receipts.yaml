name: receipts
data:
  train: data/lines.csv
target: text
model: ctc
train: {epochs: 8}
evaluate:
  gates: [{metric: cer, max: 0.05}]
