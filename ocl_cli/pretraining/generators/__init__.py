"""Synthetic views to pretrain on."""
