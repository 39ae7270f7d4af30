"""Turning estimates in other forms into a data set: `sources` lists samples, and `writing` writes them."""
