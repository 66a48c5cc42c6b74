"""Fault kinds, fault plans, and the injector that matches them against a run."""
