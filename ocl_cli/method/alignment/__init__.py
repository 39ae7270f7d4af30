"""Aligners bring participants into one frame."""
