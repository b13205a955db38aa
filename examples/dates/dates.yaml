name: dates
data:
  train: data/dates.csv
target: iso
features:
  - {column: written, type: sequence, tokens: characters}
model: {type: seq2seq, dimension: 64, layers: 1}
train: {epochs: 8}
evaluate:
  gates: [{metric: exact_match, min: 0.9}]
