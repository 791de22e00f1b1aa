"""The invariants. They read the bill and the requests to vast.ai; of the controller, only alerts and penalties."""
