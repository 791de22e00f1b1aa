"""The safety rules: validation of actions, their effects, maintenance and reconciliation. No I/O."""
