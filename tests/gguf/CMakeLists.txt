add_executable(gguf_decoder decoder.cc)
target_link_libraries(gguf_decoder PRIVATE sluice_ops)
