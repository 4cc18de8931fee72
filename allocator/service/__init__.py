"""What the server does, apart from HTTP: assign, count, change experiments, and watch over them."""
