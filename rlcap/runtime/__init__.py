"""Errors, the console, devices, random numbers and CUDA graphs."""
