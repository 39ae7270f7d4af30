"""What headers and tables show before any voxel is read: refusals, the places to decode, and the cost."""
