sluice_test(tokenizer_worker_test SOURCES *_test.cc LIBRARIES sluice_tokenizer_worker)

add_executable(text_driver text_driver.cc)
target_link_libraries(text_driver PRIVATE sluice_tokenizer_worker)
