"""The `Scenario` type, with its variants and overrides."""
