"""The real relay scheduler in simulated time, and a simulated Curio that calls it."""
