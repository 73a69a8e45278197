"""Writes the synthetic tables of a shop: `python examples/shop/make_data.py`.

Each customer has a hobby, and mostly orders from its department, where some products sell better than others. A
customer's own columns say nothing about the hobby, so only the orders can tell it.
"""

import csv
import random
from pathlib import Path

CUSTOMERS, PRODUCTS, LOYALTY, UNKNOWN = 300, 200, 0.85, 0.3
DEPARTMENTS = ["baking", "camping", "cycling", "garden", "music"]


def orders_of(rng: random.Random, hobby: str, departments: dict[int, str]) -> list[int]:
    bought, wanted = dict[int, None](), rng.randint(4, 12)
    while len(bought) < wanted:
        department = hobby if rng.random() < LOYALTY else rng.choice(DEPARTMENTS)
        shelf = [product for product in departments if departments[product] == department]
        bought[rng.choices(shelf, [1 / (rank + 3) for rank in range(len(shelf))])[0]] = None
    return list(bought)


def write(folder: Path) -> None:
    rng = random.Random(0)
    hobbies = {customer: rng.choice(DEPARTMENTS) for customer in range(1, CUSTOMERS + 1)}
    departments = {product: rng.choice(DEPARTMENTS) for product in range(1, PRODUCTS + 1)}
    customers = [(id_, rng.randint(18, 80), hobby if rng.random() > UNKNOWN else "") for id_, hobby in hobbies.items()]
    products = [(id_, department, f"{rng.uniform(3, 90):.2f}") for id_, department in departments.items()]
    pairs = [(id_, product) for id_, hobby in hobbies.items() for product in orders_of(rng, hobby, departments)]
    rng.shuffle(pairs)
    orders = [(id_, *pair, rng.randint(1, 3)) for id_, pair in enumerate(pairs, 1)]
    tables = {
        "customers.csv": [("customer_id", "age", "hobby"), *customers],
        "products.csv": [("product_id", "department", "price"), *products],
        "orders.csv": [("order_id", "customer_id", "product_id", "quantity"), *orders],
    }
    for name, rows in tables.items():
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    write(Path(__file__).parent)
