"""Defaults that the jobs and the CLI share. It imports nothing, so that `--help` stays quick."""

CURVE_POINTS = 2000
DEFAULT_MEMORY = "256MB"
#: Two weeks of five-minute windows from 12 devices.
SYNTH_WINDOWS = 48_384
