"""FP8 transformer layers on kernels that are compiled as they run. See `octile.pytorch`."""
