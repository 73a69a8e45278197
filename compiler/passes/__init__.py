"""Rewrites of the IR. `order.py` lists them."""
