"""What the commands do beyond training and dehazing: check, demo, compare, analyze and bench."""
