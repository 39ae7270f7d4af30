"""The evaluation of a sphere around every voxel."""
