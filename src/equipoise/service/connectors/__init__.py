"""Links to other systems that send randomization requests and outcomes."""
