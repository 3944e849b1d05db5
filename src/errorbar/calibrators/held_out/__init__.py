"""What a model learns about its own errors from the rows that it held out."""
