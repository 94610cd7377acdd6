-- A made-up shop. Every value follows from its row's number.
BEGIN;

CREATE TABLE customers (
  id INTEGER PRIMARY KEY,
  email VARCHAR(80) NOT NULL UNIQUE,
  phone VARCHAR(20),
  age INTEGER NOT NULL,
  country CHAR(2) NOT NULL DEFAULT 'DE',
  joined DATE NOT NULL
);
CREATE TABLE products (id INTEGER PRIMARY KEY, name VARCHAR(40) NOT NULL, price DECIMAL(8,2) NOT NULL);
CREATE TABLE orders (
  id INTEGER PRIMARY KEY,
  customer_id INTEGER NOT NULL REFERENCES customers (id),
  product_id INTEGER NOT NULL REFERENCES products (id),
  quantity INTEGER NOT NULL,
  placed_at DATETIME NOT NULL
);
CREATE INDEX orders_by_customer ON orders (customer_id);

CREATE TEMP TABLE numbers AS
  WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 50000) SELECT n FROM numbers;

INSERT INTO customers
  SELECT n, printf('Customer%d@Example.%s', n, iif(n % 2, 'com', 'org')), iif(n % 4, printf('+1 555 01%02d', n * 7 % 100), NULL),
    12 + n * 31 % 60, substr('DEFRJPBRUS', n % 5 * 2 + 1, 2), date('2020-01-01', printf('+%d days', n * 13 % 1500))
  FROM numbers WHERE n <= 2000;
INSERT INTO products SELECT n, printf('Product %d', n), (199 + n * 375 % 9000) / 100.0 FROM numbers WHERE n <= 100;
INSERT INTO orders
  SELECT n, 1 + n * 17 % 2000, 1 + n * 7 % 100, 1 + n % 3, datetime('2024-01-01', printf('+%d minutes', n * 11)) FROM numbers;

COMMIT;
