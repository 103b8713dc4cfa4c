echo "River Meadow is the cheapest, at 250.00." > choice.md
