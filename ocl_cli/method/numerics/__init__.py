"""The numerical building blocks, each once: they take tensors on either device."""
