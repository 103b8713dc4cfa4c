"""The demo: the story in examples/demo, run for real on the scripted model."""
