"""Benchmarks of Headrace beside LightGBM, XGBoost and YDF: `python -m benchmarks --help`."""
