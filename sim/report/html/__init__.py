"""One self-contained page for a cassette's runs or for a sweep.

Python computes the layout. The scripts draw it, and insert strings only as text nodes.
"""
