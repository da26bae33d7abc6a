# The Python tests of this folder compare its output with that of transformers.
add_executable(jinja_driver driver.cc)
target_link_libraries(jinja_driver PRIVATE sluice_jinja)
