"""Videos with activity labels: a directory of clips for each class, or a spreadsheet."""
