# TINYINT(1) to boolean, BINARY(16) to uuid and zero dates to NULL, by guest-sdk/examples/mysql-types.
source: ${SOURCE_URL}
target: ${TARGET_URL}
type_mapper: {wasm: ../guest-sdk/built/mysql-types.wasm}
