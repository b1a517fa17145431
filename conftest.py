pytest_plugins = ["probeclaims.fixtures"]
