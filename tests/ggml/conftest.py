"""Its presence has pytest put this folder on the path, for the tests in slow/ too."""
