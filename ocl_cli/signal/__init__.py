"""Cleaning, design matrices and single-trial estimates."""
