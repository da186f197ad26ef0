"""Characterising reservoirs: diagnostics, sweeps and plots."""
