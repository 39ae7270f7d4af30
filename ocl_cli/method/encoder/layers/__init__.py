"""The four parts of an OCL layer: QR, the hash of R, positions and attention."""
