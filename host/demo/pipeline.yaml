# Written by `rowferry demo`.

source: sqlite://shop.db
target: sqlite://analytics.db
tables:
  - from: "*"
  - from: customers
    transforms:
      - wasm: email.wasm    # a Rust guest: masks addresses and leaves out minors
        config: {min_age: 18}
      - mask: {columns: [phone], keep_last: 2}
