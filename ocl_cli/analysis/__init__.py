"""One job of `align`, `classify` or `suggest`: its settings and data, its models, and what they decode."""
