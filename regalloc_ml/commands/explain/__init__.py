"""One function's allocation, told: what happened to each range, which decision did it, and what it cost."""
