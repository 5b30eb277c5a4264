"""Each command: open the study, call its steps, print the result."""
