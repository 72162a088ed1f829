"""What every other folder leans on: argument checks, devices and seeds, safe files and timing."""
