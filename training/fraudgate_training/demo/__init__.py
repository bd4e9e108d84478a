"""The service on simulated traffic, for `make demo`."""
