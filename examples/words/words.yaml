name: words
data:
  train: data/topics.txt
model: {type: word2vec, dimension: 32}
evaluate:
  gates: [{metric: loss, max: 0.68}]   # knowing nothing gives 0.693
