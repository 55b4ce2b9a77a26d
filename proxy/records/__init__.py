"""What is known of each request once it is over, and the totals made from that. Never any prompt text."""
