-- A small, made-up MySQL database for the pipelines in this folder.

CREATE TABLE customers (
  id INT AUTO_INCREMENT PRIMARY KEY,
  email VARCHAR(80) UNIQUE,
  phone VARCHAR(20),
  age TINYINT UNSIGNED,
  active TINYINT(1) NOT NULL DEFAULT 1,
  token BINARY(16),
  last_login DATETIME
);
INSERT INTO customers VALUES
  (1, 'Customer1@Example.com', '+1 555 0101', 34, 1, 0x00000000000040008000000000000001, NULL),
  (2, 'Customer2@Example.org', '+1 555 0102', 12, 1, NULL, '2026-03-01 09:30:00'),
  (3, NULL, NULL, 58, 0, NULL, '2025-11-20 18:05:00');

CREATE TABLE orders_2025 (id INT PRIMARY KEY, customer_id INT NOT NULL, total DECIMAL(10,2) NOT NULL);
CREATE TABLE orders_2026 LIKE orders_2025;
INSERT INTO orders_2025 VALUES (1, 3, 19.90);
INSERT INTO orders_2026 VALUES (1, 1, 250.00), (2, 1, 4.75);
