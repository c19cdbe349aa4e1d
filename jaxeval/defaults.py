"""Defaults that the jobs and the CLI share. It imports nothing, so that `--help` stays quick."""

#: The β of Fβ: recall counts for this many times as much as precision.
BETA = 2.0
AUDIT_SIZE = 200
CURVE_POINTS = 2000
DEFAULT_MEMORY = "256MB"
WINDOWS_MEMORY = "1GB"
#: Two weeks of five-minute windows from 12 devices.
SYNTH_WINDOWS = 48_384
