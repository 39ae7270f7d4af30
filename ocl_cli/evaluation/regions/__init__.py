"""The evaluation of every region of an atlas, and of the regions combined."""
