"""Reading and validating TOML files."""
