"""The program that runs on an instance. It needs Python 3.8 or later, and only the standard library."""
