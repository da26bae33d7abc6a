sluice_test(grammar_test SOURCES *_test.cc LIBRARIES sluice_grammar)
