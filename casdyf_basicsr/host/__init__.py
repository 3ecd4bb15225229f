"""Everything that patches BasicSR. No file of its is edited, and a run that uses none of our names is left alone.

This file is imported at every start of Python, so it imports nothing.
"""
