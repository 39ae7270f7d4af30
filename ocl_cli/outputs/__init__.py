"""What the commands write to the output folder, and the record of how it was made."""
