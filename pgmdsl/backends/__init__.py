"""Back ends, which pack a plan for a device and launch its kernels."""
