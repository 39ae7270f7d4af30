"""From a participant's files to their samples."""
