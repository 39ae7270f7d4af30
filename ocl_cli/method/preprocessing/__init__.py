"""Standardising, principal components and voxel selection."""
