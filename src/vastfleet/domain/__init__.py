"""The fleet's types, state machine and arithmetic. No module here does I/O or reads a clock."""
