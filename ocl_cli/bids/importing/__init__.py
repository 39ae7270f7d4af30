"""Turning estimates in other forms into a data set: `sources` lists samples, `writing` writes them, and
`folder` puts them in place.
"""
