"""Code shared by the relay and node modes: the parameter download, the cuzk daemon and its benchmark."""
