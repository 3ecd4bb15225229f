"""Helpers that know nothing about dehazing."""
