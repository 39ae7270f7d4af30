"""What a study's design alone can tell about the classes: a check of its tables, and surrogate data."""
