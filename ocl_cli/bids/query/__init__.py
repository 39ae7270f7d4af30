"""Finding the selected participants' files."""
