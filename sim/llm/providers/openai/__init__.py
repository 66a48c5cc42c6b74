"""The OpenAI API, which many other servers implement."""
