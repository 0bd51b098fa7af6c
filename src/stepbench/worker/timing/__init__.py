"""Warm-up and sampling."""
