"""`measure`: what two commands really execute, and how long they take."""
