"""Image readers, grids, masks and resampling."""
