# Tables whose ids overlap, merged into one.
source: ${SOURCE_URL}
target: ${TARGET_URL}
tables:
  - from: "orders_*"
    to: orders
    key: [source_table, id]
