"""Defaults that the jobs and the CLI share. It imports nothing, so that `--help` stays quick."""

#: The β of Fβ: recall counts for this many times as much as precision.
BETA = 2.0
AUDIT_SIZE = 200
CURVE_POINTS = 2000
DEFAULT_MEMORY = "256MB"
BACKTEST_MEMORY = "300MB"
#: F1 on the few incidents of a recent span swings from one period to the next.
BACKTEST_RULE = "fpr=0.001"
#: Of alarm, before a backtest takes a device's new state for its baseline.
SETTLE = "3d"
WINDOWS_MEMORY = "1GB"
#: Two weeks of five-minute windows from 12 devices.
SYNTH_WINDOWS = 48_384
