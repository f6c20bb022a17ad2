"""Weight averaging: predict with the mean of many networks."""
