name: custom
data:
  train: ../penguins/penguins.csv
target: species
model: {type: custom, class: "mine:WideAndDeep", params: {width: 32}}
evaluate:
  metrics: [{type: custom, class: "mine:WorstRecall"}]
  gates: [{metric: worst_recall, min: 0.8}]
