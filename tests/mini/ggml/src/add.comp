#version 450
layout(binding = 0) buffer Values { float x[]; };
void main() { x[gl_GlobalInvocationID.x] += 1.0; }
