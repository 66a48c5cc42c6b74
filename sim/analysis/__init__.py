"""Pure functions of a journal."""
