"""What a program that is differentiated tells Python while it runs."""
