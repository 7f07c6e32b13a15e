CREATE TABLE orders(id INTEGER PRIMARY KEY, customer TEXT, note TEXT);
CREATE INDEX by_customer ON orders(customer);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < @rows)
INSERT INTO orders SELECT i, printf('customer-%d', i * 7919 % 50021), upper(hex(i)) || '-note' FROM n;
SELECT count(*) FROM (SELECT customer, group_concat(lower(note)) FROM orders GROUP BY customer);
SELECT sum(length(replace(note, '3', 'three') || substr(customer, 4))) FROM orders;
