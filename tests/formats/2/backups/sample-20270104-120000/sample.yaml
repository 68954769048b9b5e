extends: upstream
