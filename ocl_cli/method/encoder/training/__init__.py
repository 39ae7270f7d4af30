"""Fitting an encoder to labelled participants."""
