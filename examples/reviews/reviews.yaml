name: reviews
data:
  train: data/reviews.csv
target: recommends
features:  # `review` is inferred to be text, and `price` a number.
  - {column: tags, type: set, separator: "|"}
evaluate:
  gates: [{metric: auc, min: 0.9}]
