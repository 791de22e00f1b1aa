"""`vastfleet import`, which moves vast-manager's bad hosts and measured rates into this fleet."""
