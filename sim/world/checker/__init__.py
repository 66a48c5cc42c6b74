"""Checks a service's files against declarative rules. The files are parsed, and never executed."""
