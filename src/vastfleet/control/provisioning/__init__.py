"""What a new instance is given: the create request, the worker bundle and secrets."""
