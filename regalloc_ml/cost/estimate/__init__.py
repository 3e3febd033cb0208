"""Count what rewritten code executes, now and after the passes that follow allocation."""
