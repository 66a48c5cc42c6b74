"""Code that depends on private details of CPython or anyio. tests/kernel/test_internals.py checks them."""
