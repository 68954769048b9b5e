# Like the shader generator, a project within the project, which must find Ninja and a compiler by itself.
cmake_minimum_required(VERSION 3.21)
project(generator CXX)
