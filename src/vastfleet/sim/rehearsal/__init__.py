"""`vastfleet rehearse`: the real relay, manager and worker, against the emulator and a fake prover."""
