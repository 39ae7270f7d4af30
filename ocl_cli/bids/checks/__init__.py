"""Checks of input that can be read but may not be right. They warn or refuse, and change nothing."""
