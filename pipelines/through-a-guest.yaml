# A MySQL table to PostgreSQL through a Rust guest, whose source is in guest-sdk/examples/rust.
source: ${SOURCE_URL}
target: ${TARGET_URL}
tables:
  - from: customers
    columns: [id, email, age]
    transforms:
      - wasm: ../guest-sdk/built/email.wasm
        config: {min_age: 18}
