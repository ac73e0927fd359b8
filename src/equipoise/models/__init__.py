"""Models: from participants' data to a posterior."""
