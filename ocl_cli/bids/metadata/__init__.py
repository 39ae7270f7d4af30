"""Sidecars and tables: timing, events, labels and confounds."""
