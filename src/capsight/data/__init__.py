"""One reader for each data set format. Each returns PoseData or ActionData."""
