"""Entry points for a checkout."""
