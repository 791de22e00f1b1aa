"""The arguments and help text of each command. Longer commands are implemented in a module of `cli`."""
