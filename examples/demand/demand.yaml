name: demand
data:
  train: data/sales.csv
  entity: [store, item]
  time: week
target: units
forecast:
  horizon: 13
  known: [discount]  # The file's last rows have the planned discounts, and no units yet.
evaluate:
  slices: [item]
  gates: [{metric: mase, max: 0.8}, {metric: coverage, min: 0.7}]
