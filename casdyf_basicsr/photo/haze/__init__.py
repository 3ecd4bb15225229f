"""`haze: realistic`: views of a clear photo, with haze as a real camera records it."""
