"""The relay process: it accepts Curio's gRPC calls and leases them to workers."""
