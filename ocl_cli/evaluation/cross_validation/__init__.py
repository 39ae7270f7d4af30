"""Folds, the nested search, and the running and keeping of each fold's tasks."""
