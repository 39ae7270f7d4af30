"""Pretraining on synthetic views: `plan` says what is trained on, `objective` what for, `loop` how."""
