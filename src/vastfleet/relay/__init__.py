"""The relay: it serves cuzk's gRPC interface to Curio, and a queue of leasable proofs to the manager."""
