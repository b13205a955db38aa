name: penguins
data:
  train: penguins.csv
target: species
