"""The models, which turn participants' data into a posterior. `seam` says what each must provide."""
