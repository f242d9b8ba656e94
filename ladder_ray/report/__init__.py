"""What a person reads: the verdict, the HTML report and the terminal."""
