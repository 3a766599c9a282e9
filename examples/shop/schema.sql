-- Several copies of the shop may start at once.
SELECT pg_advisory_xact_lock(1);

CREATE TABLE IF NOT EXISTS products (
    id integer PRIMARY KEY,
    name text NOT NULL,
    category text NOT NULL,
    cents integer NOT NULL,
    stock integer NOT NULL CHECK (stock >= 0)
);

CREATE TABLE IF NOT EXISTS orders (
    id serial PRIMARY KEY,
    customer text NOT NULL,
    product_id integer NOT NULL REFERENCES products,
    quantity integer NOT NULL
);

INSERT INTO products
SELECT
    n,
    (ARRAY['plain', 'striped', 'spotted', 'glazed', 'tin'])[n % 5 + 1] || ' '
        || (ARRAY['mug', 'jug', 'bowl', 'vase', 'tray', 'pot', 'lamp'])[n % 7 + 1] || ' no. ' || n,
    (ARRAY['kitchen', 'garden', 'study'])[n % 3 + 1],
    199 + n * 7919 % 5000,
    100
FROM generate_series(1, 180) AS n
ON CONFLICT DO NOTHING;
