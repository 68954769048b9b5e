description: Stock llama.cpp with no GPU backend
extends: upstream
backend: cpu
built_with: [7.2]  # the debian toolchain; it uses no ROCm library
