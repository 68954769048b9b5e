description: Stock llama.cpp with no GPU backend
extends: upstream
backend: cpu
