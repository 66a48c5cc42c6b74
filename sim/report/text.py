"""Formats numbers and model sources."""


def format_number(value: float) -> str:
    """Return `value` with 4 significant digits, or from 1,000 up as an integer with separators."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def format_source_label(model: str) -> str:
    """Return the label of the reply source `model`. Show it wherever results are shown."""
    if model == "scripted":
        return "scripted (a stand-in with assumed error rates and estimated tokens, not a real model)"
    return model
