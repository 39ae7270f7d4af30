"""Optional studies, class maps and the onset check. None feeds back into a reported score."""
