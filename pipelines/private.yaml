# A copy for analysts. From here on, new tables and columns wait for `rowferry accept`.
source: ${SOURCE_URL}
target: ${TARGET_URL}
tables:
  - from: "*"
  - from: customers
    drop_columns: [token]
    transforms:
      - filter: age >= 18
      - hash: {columns: [email], secret: "${HASH_SECRET}"}
      - mask: {columns: [phone], keep_last: 2}
