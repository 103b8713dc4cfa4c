"""Reviews Python source without running it."""
