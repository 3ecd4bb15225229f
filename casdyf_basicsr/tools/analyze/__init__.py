"""`casdyf analyze`: what a network costs, sees and picks out."""
