"""The CPU back end, whose kernels are in `pgmdsl.kernels`."""
