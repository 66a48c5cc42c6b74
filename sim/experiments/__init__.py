"""Everything that is made of many runs: sweeps, hunts, explanations and comparisons."""
