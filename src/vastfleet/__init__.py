"""Rents GPU instances on vast.ai and keeps them proving at the lowest cost per proof."""
