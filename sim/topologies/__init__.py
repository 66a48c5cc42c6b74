"""The shipped topologies. Each uses only what `sim` exports, as a user's would."""
