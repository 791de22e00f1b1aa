"""A simulated market, instances and demand, on which the production controller runs."""
