"""Reading and writing models and encoders, and every migration from an earlier format."""
