"""Two papers' experiments on the ULB data, run with the detectors and metrics of `train`."""
