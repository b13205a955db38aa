name: churn
data:
  entity: customer
  label_horizon: 8w
  related:
    - name: orders
      query: {database: "sqlite:///data/shop.db", sql: select * from orders}
      time: ordered_at
    - name: complaints
      query: {database: "sqlite:///data/shop.db", sql: select * from complaints}
      time: closed_at
    - name: customers
      query: {database: "sqlite:///data/shop.db", sql: select * from customers}
  cutoffs: {table: orders, every: 1mo, active_within: 8w}
  outcomes: [{column: churns, table: orders, expression: count(*) = 0}]
target: churns
model: trees
evaluate:
  baseline: {column: "orders: days since the latest"}
  gates: [{metric: lift_top_10, min: 2.5}]
