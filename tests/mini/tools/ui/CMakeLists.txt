file(GLOB_RECURSE assets RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/dist dist/*)
set(PAGE "${assets}" PARENT_SCOPE)
