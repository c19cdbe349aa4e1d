"""The jobs: the only place where archives, densities, curves and execution meet."""
