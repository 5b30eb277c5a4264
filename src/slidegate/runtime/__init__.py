"""What every part needs from the machine: files, logs, progress, signals and hardware."""
